"""`pt.to_torch`. The other modules here import PyTorch."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any


def to_torch(op: Any) -> Any:
    """An op, or a loaded one, as a custom op of PyTorch's, on the CPU and on GPUs.

    It takes and gives PyTorch's tensors with no copy, and works under `torch.compile` and
    `torch.export`. It joins autograd if the op was built with `grad=True`.
    """
    if not find_spec("torch"):
        raise ModuleNotFoundError("pt.to_torch needs PyTorch, which is not installed", name="torch")
    from .wrapping import wrapped

    return wrapped(op)
