"""An op as one of PyTorch's own."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import _C, Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from ..core import trees
from .autograd import Differentiable, NoGradient, lacks_forward_mode, lacks_gradient
from .direct import is_watched, plain_arrays
from .exchange import as_tensor, run
from .overloads import Call, Signature, matching
from .passes import SCHEMA, TAGS, Passes
from .schema import Schema
from .wrapper import Wrapper

_NAMESPACE = "opkiln"
_names: set[str] = set()


class TorchOp(Wrapper, torch.library.CustomOpDef):  # type: ignore[misc]
    """Call it as the op itself. What is registered takes the same, and gives flat results."""

    def __init__(self, op: Callable[..., Any], signatures: Sequence[Signature]) -> None:
        self.__name__, self.__doc__, self._op = op.__name__, op.__doc__, op
        self._signatures, cases = signatures, [x.case for x in signatures]
        self._binding = Schema(self.__name__, cases)
        self._writes = any(case.any_code.writes for case in cases)
        self._has_one_form = len({repr(x.form) for x in signatures}) == 1
        name = _unused_name(self.__name__, signatures)
        super().__init__(_NAMESPACE, name, str(self._binding), self._run, TAGS)
        self.register_kernel(None, self._run)
        self.register_fake(self._shapes)
        self._library = torch.library.Library(_NAMESPACE, "FRAGMENT")
        #: By their numbers, the signatures that have a backward pass.
        self._differentiable: dict[int, Differentiable] = {}
        if entries := {n: x.entry for n, x in enumerate(signatures) if "gradient" in x.entry}:
            passes = Passes(self._library, name, signatures)
            for n, entry in entries.items():
                self._differentiable[n] = Differentiable(self.__name__, passes, n, entry)
        for device in "CPU", "CUDA", "Meta":
            self._library.impl(name, self._record, f"Autograd{device}")

    def __repr__(self) -> str:
        return f"<opkiln op {self.__name__}, as torch.ops.{_NAMESPACE}.{self._name}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        may_skip = not (self._writes or is_watched() or "out" in kwargs)
        if may_skip and (arrays := plain_arrays((*args, *kwargs.values()) if kwargs else args)):
            if kwargs:
                kwargs = dict(zip(kwargs, arrays[len(args) :], strict=True))
                del arrays[len(args) :]
            result = self._op(*arrays, **kwargs)
            is_one = type(result) is np.ndarray
            return as_tensor(result) if is_one else trees.mapped(as_tensor, result)
        slots, number = self._binding.slots(args, kwargs), 0
        if not self._has_one_form:
            number, _ = matching(self.__name__, self._signatures, self._binding.arguments(slots))
        # `torch.func.grad` takes an autograd function only from outside the dispatcher.
        is_transformed = not is_compiling() and _is_in_func_grad()
        if is_transformed and (call := self._call(slots)).number in self._differentiable:
            tensors: Sequence[Any] = self._differentiable[call.number].apply(call)
        else:
            tensors = self._binding.tensors(self._opoverload(*slots))
        return trees.mapped(lambda n: tensors[n], self._signatures[number].form)

    def _call(self, slots: Sequence[Any]) -> Call:
        return Call(self.__name__, self._signatures, self._binding.arguments(slots))

    def _run(self, *slots: Any) -> Any:
        given = self._binding.arguments(slots)
        if self._binding.adds_axis and given["axis"] == -1:
            del given["axis"]  # Not every signature need take one.
        return self._binding.returned(run(self._op, (), given))

    def _shapes(self, *slots: Any) -> Any:
        return self._binding.returned(self._call(slots).empty_results())

    def _record(self, *slots: Any) -> Any:
        def compute() -> Any:
            with _C._AutoDispatchBelowAutograd():
                return self._binding.tensors(self._opoverload(*slots))

        tensors = [x for x in slots if isinstance(x, Tensor)]
        if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
            raise lacks_forward_mode(self.__name__)
        if not (is_grad_enabled() and any(x.requires_grad for x in tensors)):
            return self._binding.returned(compute())
        call = self._call(slots)
        if call.number in self._differentiable:
            if _is_in_func_grad():
                raise NotImplementedError(
                    f"torch.func.grad takes {self.__name__} only as pt.to_torch gave it, and not "
                    "within a compiled or exported graph"
                )
            return self._binding.returned(self._differentiable[call.number].apply(call))
        pairs = zip(call.signature.case.any_code.parameters, call.values, strict=True)
        writes = any(p.written and (x.is_floating_point() or x.is_complex()) for p, x in pairs)
        if writes or _is_in_func_grad():
            raise lacks_gradient(self.__name__)
        return self._binding.returned(NoGradient.apply(self.__name__, compute, *slots))


def _is_in_func_grad() -> bool:
    transforms = _C._functorch.get_interpreter_stack() or ()
    return any(x.key() == _C._functorch.TransformType.Grad for x in transforms)


def _has_tangent(x: Any) -> bool:
    return forward_ad.unpack_dual(x).tangent is not None


def _unused_name(op: str, signatures: Sequence[Signature]) -> str:
    """PyTorch caches compiled graphs by their ops' names, so it tells all that they rely on."""
    text = json.dumps([SCHEMA, *(_unlinked(x.entry) for x in signatures)], sort_keys=True)
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    stem = "_".join([*(re.findall(r"[A-Za-z][A-Za-z0-9]*", op) or ["op"]), digest])
    _names.add(
        name := next(x for n in count() if (x := f"{stem}_{n}" if n else stem) not in _names)
    )
    return name


def _unlinked(entry: Any) -> Any:
    """Without its symbols, which differ among builds of one op."""
    if not isinstance(entry, dict):
        return entry
    return {key: _unlinked(x) for key, x in entry.items() if key not in ("symbol", "cuda_symbol")}
