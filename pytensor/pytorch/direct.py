"""When a call can skip PyTorch's dispatcher, which takes longer than a small op does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import _C, Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from .exchange import READABLE, borrow

_PLAIN, _LITERALS = (Tensor, torch.nn.Parameter), (float, int, bool, str, type(None))
#: A complex tensor may be lazily conjugated.
_REAL = {x for x in READABLE if not x.is_complex}


def is_watched() -> bool:
    """Whether something records or transforms PyTorch's ops, which must then be dispatched."""
    return bool(
        is_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._is_tracing()
        or _C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def plain_arrays(values: Sequence[Any]) -> list[Any] | None:
    """None unless each is a literal, or a tensor that is just memory and needs no gradient."""
    arrays = []
    for x in values:
        if type(x) in _PLAIN:
            if not x.is_cpu or x.dtype not in _REAL or x.is_neg():
                return None
            if x.requires_grad and is_grad_enabled():
                return None
            try:
                x = borrow(x)
            except (RuntimeError, ValueError):  # It has no memory of the usual kind.
                return None
        elif type(x) not in _LITERALS:
            return None
        arrays.append(x)
    return arrays
