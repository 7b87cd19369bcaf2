"""What an op must know of PyTorch when `pt.to_torch` has not wrapped it. It is not imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

#: The module of `torch.compile`'s tracer.
DYNAMO = "torch._dynamo"


def check_untracked(x: Any) -> None:
    """Raises if PyTorch follows what is computed from `x`, as it could not follow us."""
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "Tensor") and isinstance(x, torch.Tensor):
        if torch.jit.is_tracing():
            cause = "torch.jit.trace would take the result for a constant"
        elif torch.compiler.is_exporting():
            cause = "torch.export cannot see into an op"
        elif x.requires_grad and torch.is_grad_enabled():
            cause = "this tensor needs gradients, unless you detach it"
        else:
            return
        raise TypeError(f"{cause}; call an op through pt.to_torch")


def is_in_torch_compile() -> bool:
    """Whether that is tracing the caller's bytecode, or would trace what it calls.

    Ask only once `DYNAMO` is imported, so that no other program pays for a frame.
    """
    torch = sys.modules["torch"]
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._dynamo.eval_frame.get_eval_frame_callback()
    )


def untraced(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls it between two of that compiler's graphs."""
    return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)


class Untraceable:
    """Makes `torch.compile(fullgraph=True)` say what an op needs, and not only that it fails.

    That compiler calls the `__original_fn` of an object with this mark in its place.
    """

    __slots__ = ()

    def _stand_in(self: Any) -> Any:
        reason = "it is an opkiln op; call it through pt.to_torch"
        return sys.modules["torch"].compiler.disable(partial(self), reason=reason)


setattr(Untraceable, "__script_if_tracing_wrapper", True)
setattr(Untraceable, "__original_fn", property(Untraceable._stand_in))
