"""An op with no signatures, which becomes one custom op for each kind of call."""

from __future__ import annotations

from functools import lru_cache, partial, update_wrapper
from typing import Any

import torch

from ...aot.arguments import bind
from ..ops import Op
from ..variants import Variant
from .custom_op import TorchOp
from .exchange import placeholder
from .overloads import Signature

#: The keys of an entry that only say how Python passes what the machine code does not take.
_OF_PYTHON = ("parameters", "fixed", "defaults")


class BareOp:
    def __init__(self, op: Op[...]) -> None:
        self.__name__, self.__doc__, self._op = op.__name__, op.__doc__, op
        self._slots = op._slots
        self._registered: dict[Variant, str] = {}
        self._cached = lru_cache(maxsize=256)(self._specialised)

    def __repr__(self) -> str:
        return f"<opkiln op {self.__name__}, for PyTorch>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        names = self._slots.names(len(args))
        values = bind(self.__name__, names, args, kwargs, self._slots.defaults)
        kinds = tuple((name, *_kind(x)) for name, x in zip(names, values, strict=True))
        attribute, taken = _specialised(self, kinds)
        return getattr(self, attribute)(*(values[names.index(name)] for name in taken))

    def _specialised(self, kinds: tuple[Any, ...]) -> tuple[str, tuple[str, ...]]:
        """The attribute that holds the custom op, and the names of the arguments that it takes.

        `torch.compile` can be given a name as a constant, and reads an attribute only then.
        """
        given = {
            name: placeholder(kind, x) if isinstance(kind, torch.dtype) else x
            for name, kind, x in kinds
        }
        op, variant = self._op, self._op._inferred(given)

        def call(*args: Any, **kwargs: Any) -> Any:
            named = dict(zip(variant.types, args, strict=False)) | kwargs | variant.fixed
            return op(*(named[name] for name in variant.entries))

        if variant not in self._registered:
            entry = {key: x for key, x in op._entry(variant).items() if key not in _OF_PYTHON}
            signature = Signature(entry, partial(op._passes, variant))
            new = TorchOp(update_wrapper(call, op, updated=()), [signature])
            self._registered[variant] = f"_{new._name}"
            setattr(self, self._registered[variant], new)
        return self._registered[variant], tuple(variant.types)


def _kind(x: Any) -> tuple[Any, Any]:
    """All that may decide which code a call needs. Of a tensor's sizes, that is which are 1."""
    if isinstance(x, torch.Tensor):
        return x.dtype, tuple(1 if size == 1 else 2 for size in x.shape)
    return type(x), x


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _specialised(op: BareOp, kinds: tuple[Any, ...]) -> tuple[str, tuple[str, ...]]:
    """`torch.compile` runs this, and does not trace it."""
    return op._cached(kinds)
