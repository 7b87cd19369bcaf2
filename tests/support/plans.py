"""What the compiler makes of an op, for tests that count work."""

import opkiln.pytensor as pt
from opkiln.codegen import pipeline
from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.explain.sizes import Sizes
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.codegen.kernel_ir.plan import Allocate, Launch, flattened
from opkiln.codegen.llvm import Module
from opkiln.ir.systems import SYSTEMS

LEVEL = LEVELS["x86-64-v3"]


def traced(signature, function):
    return func_of(pt.op(signature)(function))


def func_of(op):
    (func,) = op.__opkiln_ir__("f")
    return func


def fused(func):
    return pipeline.plans(func, pipeline.Target([], dense_rows=lambda func: True))[0]


def on_cpu(func):
    return pipeline.plans(func, pipeline.cpu([LEVEL]))[1]


def on_gpu(func):
    return pipeline.plans(func, pipeline.CUDA)[1]


def work_at(op, **sizes):
    """The steps that run on the CPU, for contiguous arguments of these sizes."""
    plan = on_cpu(func_of(op))
    return [step for step, _ in Sizes(plan, sizes).work_in(plan.steps)]


def run_on(op, *arrays):
    """For these ndarrays: the names of those that the host copies, and the steps that run."""
    plan, sizes, copied = on_cpu(func_of(op)), {}, []

    def lay_out(buffer, array):
        sizes.update(zip(map(str, buffer.shape), array.shape, strict=True))
        steps = (stride // array.itemsize for stride in array.strides)
        sizes.update(zip(map(str, buffer.strides), steps, strict=True))

    by_buffer = dict(zip(plan.arguments, arrays, strict=True))
    for buffer, array in by_buffer.items():
        lay_out(buffer, array)
    for buffer, condition in plan.copies.items():
        array = by_buffer[buffer]
        if array.strides[-1] != array.itemsize and Sizes(plan, sizes)(condition):
            copied.append(buffer.name)
            lay_out(buffer, array.copy())
    return copied, [step for step, _ in Sizes(plan, sizes).work_in(plan.steps)]


def llvm(op):
    """As we write it, before LLVM has changed anything. Only the kernels for dense rows."""
    module = Module(SYSTEMS["x86_64-linux"])
    pipeline.add_cpu(module, {"f": func_of(op)}, [LEVEL], any_layout=False)
    return str(module)


def kernels(plan):
    return [step.kernel for step in flattened(plan.steps) if isinstance(step, Launch)]


def nodes(plan):
    """Those of each kernel in turn."""
    return [node for kernel in kernels(plan) for node in k.walk(kernel.roots)]


def temporaries(plan):
    allocated = (step.buffer for step in flattened(plan.steps) if isinstance(step, Allocate))
    return [buffer for buffer in allocated if buffer.kind == "temporary"]
