"""A second copy of a kernel for C-contiguous arguments, where that earns its code."""

from __future__ import annotations

from collections.abc import Callable

from .kernel import Kernel
from .plan import Launch, Step, branch
from .transforms import assume_dense, loop_count


def by_layout(
    kernel: Kernel,
    simplify: Callable[[Kernel], Kernel],
    is_cheaper: Callable[[Kernel, Kernel], bool] = lambda dense, general: False,
) -> list[Step]:
    """The dense copy must have fewer loops than the general one, or be cheaper in another way."""
    contiguous, dense = assume_dense(kernel)
    general, dense = simplify(kernel), simplify(dense)
    if loop_count(dense) < loop_count(general) or is_cheaper(dense, general):
        return branch(contiguous, [Launch(dense)], [Launch(general)])
    return [Launch(general)]
