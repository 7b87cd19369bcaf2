"""Correct kernels. Run as a script, this prints their PTX as JSON, by name."""

import json

import numpy as np

if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # numba-cuda needs it, and NumPy 2.5 has dropped it

from llvmlite import ir
from numba import cuda, types
from numba.cuda import libdevice
from numba.cuda.extending import intrinsic

ALL_LANES = 0xFFFFFFFF
SQUARES = np.arange(256, dtype=np.int64) ** 2
UNARY = (
    "exp expm1 exp2 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf sqrt cbrt rint floor ceil trunc"
)
BINARY = "pow hypot atan2 fmod copysign nextafter"
F32, F64, I64 = map(types.CPointer, (types.float32, types.float64, types.int64))


def _as_vector(builder, pointer, index):
    return builder.bitcast(
        builder.gep(pointer, [index]), ir.VectorType(ir.FloatType(), 4).as_pointer()
    )


@intrinsic
def load4(context, pointer, index):
    def generate(context, builder, signature, arguments):
        vector = builder.load(_as_vector(builder, *arguments), align=16)
        lanes = [builder.extract_element(vector, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(types.float32, 4)(pointer, types.int64), generate


def sum_fours(x, out, n):
    i = cuda.grid(1)
    if i < n:
        a, b, c, d = load4(x, 4 * i)
        out[i] = (a + b) + (c + d)


def transpose(x, out, rows, columns):
    tile = cuda.shared.array((32, 33), types.float32)
    top, left, lane = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32, cuda.threadIdx.x
    for j in range(cuda.threadIdx.y, 32, 8):
        if top + j < rows and left + lane < columns:
            tile[j, lane] = x[(top + j) * columns + left + lane]
    cuda.syncthreads()
    for j in range(cuda.threadIdx.y, 32, 8):
        if left + j < columns and top + lane < rows:
            out[(left + j) * rows + top + lane] = tile[lane, j]


def warps(x, out):
    i, n = cuda.threadIdx.x, cuda.blockDim.x
    out[i] = cuda.shfl_up_sync(ALL_LANES, x[i], 3)
    out[n + i] = cuda.shfl_down_sync(ALL_LANES, x[i], 3)
    out[2 * n + i] = cuda.shfl_xor_sync(ALL_LANES, x[i], 3)
    out[3 * n + i] = cuda.shfl_sync(ALL_LANES, x[i], 3)
    out[4 * n + i] = types.uint32(cuda.ballot_sync(ALL_LANES, x[i] > 0))
    out[5 * n + i] = cuda.syncthreads_count(types.int32(x[i] > 0))
    out[6 * n + i] = types.uint32(cuda.activemask()) if x[i] > 0 else 0


def arrays(x, out):
    """Constant, local and shared arrays, 64-bit division and atomics."""
    i = cuda.threadIdx.x
    squares = cuda.const.array_like(SQUARES)
    quotients = cuda.local.array(8, types.int64)
    total = cuda.shared.array(1, types.int64)
    if i == 0:
        total[0] = 0
    cuda.syncthreads()
    for j in range(8):
        quotients[j] = x[i] // (squares[i] + j + 1)
    cuda.atomic.add(total, 0, quotients[x[i] % 8])
    cuda.syncthreads()
    out[i] = total[0] + quotients[i % 8]


def math_kernel(suffix: str):
    """Row `k` of `out` gets the `k`th function of `x`, or of `x` and `y`."""
    calls = [f"{name}{suffix}(x[i])" for name in UNARY.split()]
    calls += [f"{name}{suffix}(x[i], y[i])" for name in BINARY.split()]
    lines = ["def kernel(x, y, out):", "i, n = cuda.grid(1), cuda.gridsize(1)"]
    lines += [f"out[{k} * n + i] = libdevice.{call}" for k, call in enumerate(calls)]
    names = {"cuda": cuda, "libdevice": libdevice}
    exec("\n    ".join(lines), names)
    return names["kernel"]


KERNELS = {
    "sum_fours": (sum_fours, F32, F32, types.int64),
    "transpose": (transpose, F32, F32, types.int64, types.int64),
    "warps": (warps, I64, I64),
    "arrays": (arrays, I64, I64),
    "math_float32": (math_kernel("f"), F32, F32, F32),
    "math_float64": (math_kernel(""), F64, F64, F64),
}

if __name__ == "__main__":
    ptx = {
        name: cuda.compile_ptx(
            kernel, types.void(*types_), cc=(7, 5), abi_info={"abi_name": name}, launch_bounds=256
        )[0]
        for name, (kernel, *types_) in KERNELS.items()
    }
    print(json.dumps({"ptx": ptx, "functions": UNARY.split() + BINARY.split()}))
