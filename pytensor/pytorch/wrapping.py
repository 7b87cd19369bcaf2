"""Finds the signatures of each kind of op, and registers them with PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...aot.interface import Entry, by_signature
from ..ops import Op
from .bare import BareOp
from .custom_op import TorchOp
from .overloads import Signature
from .wrapper import Wrapper


def wrapped(op: Any) -> Any:
    """The same object each time, as PyTorch never forgets an op."""
    if isinstance(op, Wrapper):
        return op
    if not isinstance(op, Op) and not any(hasattr(op, x) for x in ("_entries", "_general")):
        raise TypeError(f"pt.to_torch takes an op or a loaded op, got {type(op).__name__}")
    if "_in_torch" not in vars(op):
        vars(op)["_in_torch"] = _new(op)
    return vars(op)["_in_torch"]


def _new(op: Any) -> Any:
    if isinstance(op, Op):
        if op._is_bare:
            return BareOp(op)
        return TorchOp(op, [Signature.of(op, x, op._entry(x)) for x in op._variants])
    loaded = op._general() if hasattr(op, "_general") else op  # That of a standalone module.

    def passes(entry: Entry, on_gpu: bool) -> Any:
        return loaded._passes(entry)

    def higher(order: int, on_gpu: bool) -> Any:
        raise RuntimeError(
            f"{op.__name__} cannot be differentiated twice, as it was loaded from an artifact or a "
            "pickle, which has only the first order. Give pt.to_torch the op that @pt.op made, or "
            "build an op with grad=True that takes the first gradient with pt.grad"
        )

    entries = (first for first, *_ in by_signature(loaded._entries))
    return TorchOp(op, [Signature(x, partial(passes, x), higher) for x in entries])
