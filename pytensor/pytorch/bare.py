"""An op with no signatures, which becomes one custom op for each kind of call."""

from __future__ import annotations

from functools import lru_cache, update_wrapper
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from ...aot.arguments import bind
from ..ops import Op
from ..variants import Variant
from .custom_op import TorchOp
from .exchange import placeholder
from .overloads import SYMBOLIC, Signature
from .wrapper import Wrapper

#: The keys of an entry that only say how Python passes what the machine code does not take.
_OF_PYTHON = ("parameters", "fixed", "defaults")
#: Stands for a number's value.
_ANY = ...
#: The attribute that holds a custom op, and the names of the arguments that it takes.
#: `torch.compile` can be given a name as a constant, and reads an attribute only then.
_Found: TypeAlias = tuple[str, tuple[str, ...]]


class BareOp(Wrapper):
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
        # `torch.compile` may leave a number symbolic, unless tracing needs one of its type.
        for fixed in (bool,), (bool, int), (bool, int, float):
            kinds = tuple((name, *_kind(x, fixed)) for name, x in zip(names, values, strict=True))
            if found := _specialised(self, kinds):
                break
        assert found, "tracing has had every value"
        attribute, taken = found
        return getattr(self, attribute)(*(values[names.index(name)] for name in taken))

    def _specialised(self, kinds: tuple[Any, ...]) -> _Found | None:
        """None if tracing needs the value of a further number."""
        op, given = self._op, dict[str, Any]()
        for name, kind, x in kinds:
            is_tensor = isinstance(kind, torch.dtype)
            given[name] = placeholder(kind, x) if is_tensor else kind() if x is _ANY else x
        unknown = {name for name, _, x in kinds if x is _ANY}
        if unknown & op._needed:
            return None
        try:
            variant = op._inferred(given, unknown)
        except TypeError:
            if unknown:
                return None
            raise

        def call(*args: Any, **kwargs: Any) -> Any:
            named = dict(zip(variant.types, args, strict=False)) | kwargs | variant.fixed
            return op(*(named[name] for name in variant.entries))

        if variant not in self._registered:
            entry = {key: x for key, x in op._entry(variant).items() if key not in _OF_PYTHON}
            signature = Signature.of(op, variant, entry)
            new = TorchOp(update_wrapper(call, op, updated=()), [signature])
            self._registered[variant] = f"_{new._name}"
            setattr(self, self._registered[variant], new)
        return self._registered[variant], tuple(variant.types)


def _kind(x: Any, fixed: tuple[type, ...]) -> tuple[Any, Any]:
    """All that may decide which code a call needs. Of a tensor's sizes, that is which are 1."""
    if isinstance(x, torch.Tensor):
        return x.dtype, tuple(1 if size == 1 else 2 for size in x.shape)
    if isinstance(x, (list, dict, np.ndarray)):
        raise TypeError(f"a wrapped op takes no {type(x).__name__}; pass a tensor or a tuple")
    kind = SYMBOLIC.get(type(x), type(x))
    if kind in (bool, int, float):
        return kind, guard_scalar(x) if kind in fixed else _ANY
    return kind, x


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _specialised(op: BareOp, kinds: tuple[Any, ...]) -> _Found | None:
    """`torch.compile` runs this, and does not trace it."""
    return op._cached(kinds)
