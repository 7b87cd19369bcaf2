"""Python source to PTX, and PTX to cubins, with no GPU. Only this module knows Numba."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda needs it, and NumPy 2.5 has dropped it.

from cuda.bindings import nvjitlink  # noqa: E402
from llvmlite import ir  # noqa: E402
from numba import cuda, types  # noqa: E402
from numba.cuda.extending import _Intrinsic, models, register_model  # noqa: E402

from ...ir import dtypes  # noqa: E402
from ...ir.errors import BuildError  # noqa: E402
from .. import abi  # noqa: E402
from ..llvm import BOOL, I64, Type, Value  # noqa: E402
from . import device, device_scatters, device_sorting, device_tiles  # noqa: E402
from .geometry import BLOCK, KERNEL_NAME  # noqa: E402
from .loops import device as device_loops  # noqa: E402
from .thread import Pointer, Thread, ir_type, ir_value  # noqa: E402

#: The oldest architecture of CUDA 13, and the first with the tensor cores that we use. The PTX of
#: each runs on every later one.
_OLDEST, _AMPERE = 75, device_tiles.AMPERE
#: That of CUDA 13.0. A later toolkit names its own, which earlier drivers refuse, whatever is used.
_PTX_VERSION = "9.0"


class _Packed(types.Type):  # type: ignore[misc]
    """A half float or a complex number. Numba only passes it between our functions."""

    def __init__(self, ours: Type) -> None:
        self.ours = ours
        super().__init__(f"packed_{ours.kind}{ours.bits}")


@register_model(_Packed)
class _PackedModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, type: _Packed) -> None:
        super().__init__(manager, type, ir_type(type.ours))


def images(source: str, architectures: Sequence[str]) -> list[bytes]:
    """What the driver may load, best first. A GPU refuses those that are too new for it."""
    texts = to_ptx(source)
    cubins = [
        _to_cubin(next(text for oldest, text in texts.items() if oldest <= number), f"sm_{number}")
        for number in sorted(
            (int(name.removeprefix("sm_")) for name in architectures), reverse=True
        )
    ]
    return [*cubins, *(text.encode() + b"\0" for text in texts.values())]


def to_ptx(source: str) -> dict[int, str]:
    """By the oldest architecture that each runs on, the newest first."""
    numbers = [_AMPERE, _OLDEST] if device_tiles.are_used_in(source) else [_OLDEST]
    return {number: _to_ptx(source, number) for number in numbers}


@lru_cache(maxsize=256)
def _to_ptx(source: str, capability: int) -> str:
    """`source` defines one function, whose annotations are strings such as "f32*" and "i64"."""
    namespace = dict(_namespace(capability))
    exec(compile(source, "<opkiln kernel>", "exec", dont_inherit=True), namespace)
    function = namespace[KERNEL_NAME]
    signature = types.void(*map(_parameter_type, function.__annotations__.values()))
    # Left to itself, ptxas spills a few registers to fit one more block. Told that one block is
    # enough, it gives the biggest tiles so many that a second does not fit.
    bounds = BLOCK if device_tiles.are_used_in(source) else (BLOCK, 1)
    options = {"abi_info": {"abi_name": KERNEL_NAME}, "launch_bounds": bounds}
    ptx = cuda.compile_ptx(function, signature, cc=divmod(capability, 10), **options)[0]
    return re.sub(r"(?m)^\.version \S+", f".version {_PTX_VERSION}", ptx, count=1)


def _to_cubin(ptx: str, architecture: str) -> bytes:
    try:
        handle = nvjitlink.create(1, [f"-arch={architecture}"])
    except nvjitlink.nvJitLinkError:
        raise BuildError(
            f"this CUDA toolkit does not know the architecture {architecture}"
        ) from None
    try:
        data = ptx.encode()
        nvjitlink.add_data(handle, nvjitlink.InputType.PTX, data, len(data), KERNEL_NAME)
        nvjitlink.complete(handle)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(handle))
        nvjitlink.get_linked_cubin(handle, cubin)
    finally:
        nvjitlink.destroy(handle)
    return bytes(cubin)


@cache
def _namespace(capability: int) -> dict[str, Any]:
    bodies = device.FUNCTIONS | device_loops.FUNCTIONS | device_scatters.FUNCTIONS
    bodies |= device_sorting.FUNCTIONS | device_tiles.FUNCTIONS
    functions = {name: _as_intrinsic(name, body, capability) for name, body in bodies.items()}
    return {"__name__": "opkiln", "inf": math.inf, "nan": math.nan, **functions}


def _parameter_type(annotation: str) -> Any:
    element = _numba_scalar(abi.register_type(dtypes.parse(annotation.removesuffix("*"))))
    return types.CPointer(element) if annotation.endswith("*") else element


def _as_intrinsic(name: str, body: Callable[..., Any], capability: int) -> Any:
    @cache
    def result_type(arguments: tuple[Any, ...]) -> Any:
        """Found by generating the function once, into a module that is thrown away."""
        scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), name)
        thread = Thread(ir.IRBuilder(scratch.append_basic_block()), capability)
        stand_ins = (_unpacked(thread, _ir_type_of(type)(ir.Undefined), type) for type in arguments)
        return _numba_type_of(body(thread, *stand_ins))

    def define(typing: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            thread, pairs = Thread(builder, capability), enumerate(arguments)
            operands = [_unpacked(thread, builder.extract_value(values[0], n), t) for n, t in pairs]
            return _packed(context, builder, body(thread, *operands))

        return result_type(arguments)(types.StarArgTuple.from_types(arguments)), generate

    function = _Intrinsic(name, define, prefer_literal=True)  # Vector widths must be literals.
    function._register()
    return function


def _numba_scalar(type: Type) -> Any:
    if type.is_packed:
        return _Packed(type)
    return types.boolean if type == BOOL else getattr(types, f"{type.kind}{type.bits}")


def _our_type(type: Any) -> Type:
    if isinstance(type, _Packed):
        return type.ours
    if isinstance(type, types.Boolean):
        return BOOL
    return Type(
        "float" if isinstance(type, types.Float) else "int" if type.signed else "uint",
        type.bitwidth,
    )


def _ir_type_of(type: Any) -> Any:
    if isinstance(type, types.UniTuple):
        return ir.ArrayType(_ir_type_of(type.dtype), type.count)
    if isinstance(type, types.CPointer):
        return _ir_type_of(type.dtype).as_pointer()
    return ir_type(_our_type(type))


def _unpacked(thread: Thread, value: Any, type: Any) -> Any:
    if isinstance(type, types.IntegerLiteral):
        return thread.const(I64, type.literal_value)
    if isinstance(type, types.UniTuple):
        lanes = (thread.builder.extract_value(value, n) for n in range(type.count))
        return [_unpacked(thread, lane, type.dtype) for lane in lanes]
    if isinstance(type, types.CPointer):
        return Pointer(value, _our_type(type.dtype))
    return thread.wrap(value, _our_type(type))


def _numba_type_of(result: Any) -> Any:
    if isinstance(result, Value | Pointer):
        scalar = _numba_scalar(result.type if isinstance(result, Value) else result.element)
        return scalar if isinstance(result, Value) else types.CPointer(scalar)
    return types.none if result is None else types.Tuple(list(map(_numba_type_of, result)))


def _packed(context: Any, builder: Any, result: Any) -> Any:
    if isinstance(result, Value | Pointer):
        return ir_value(result) if isinstance(result, Value) else result.pointer
    if result is None:
        return context.get_dummy_value()
    parts = [_packed(context, builder, part) for part in result]
    return context.make_tuple(builder, _numba_type_of(result), parts)
