"""Joins an op's passes to autograd.

A backward pass of any order starts from what the forward pass has kept, and its gradients go
straight to the arguments. One that is not kept has an anchor: a further result of the forward pass,
with its shape and no memory, whose cotangent is passed on to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from ...aot.interface import Entry
from .overloads import Call
from .passes import Passes


class Differentiable:
    """One signature that has a backward pass."""

    def __init__(self, op: str, passes: Passes, number: int, entry: Entry) -> None:
        self.op, self._passes, self._number = op, passes, number
        gradient, arguments = entry["gradient"], entry["arguments"]
        self.arguments, self.cotangents = gradient["arguments"], gradient["cotangents"]
        self.written = [n for n, x in enumerate(arguments) if x.get("written")]
        self.anchored = [n for n in self.arguments if n not in gradient["kept"]]
        #: Where the values that are only kept lie among the forward pass's results.
        end = len(gradient["forward"]["results"])
        self.further = slice(len(entry["results"]) + len(self.written), end)
        #: These are places among its arguments, its results and the anchors.
        anchors = {n: len(arguments) + end + k for k, n in enumerate(self.anchored)}
        self.numbers = [n for n, x in enumerate(arguments) if x["shape"] is None]
        self.kept_numbers = [n for n in gradient["kept"] if n in self.numbers]
        self.saved = [*anchors.values(), *(n for n in gradient["kept"] if n not in self.numbers)]
        #: Where what stands for each of `arguments` lies among those saved.
        self.variables = [self.saved.index(anchors.get(n, n)) for n in self.arguments]

    def apply(self, call: Call) -> list[Any]:
        """The results, once the written arguments have their new values. Autograd records both."""
        entry = call.signature.entry
        for n in self.written:
            _check_apart(self.op, entry, call.values, n)
        outputs = _Forward.record(self, *call.folded())[: self.further.start]
        outputs, count = [*map(call.unfolded, outputs)], len(entry["results"])
        for n, x in zip(self.written, outputs[count:], strict=True):
            call.values[n].copy_(x)
        return list(map(call.along_axis, outputs[:count]))

    def call(self, order: int, tensors: Sequence[Any], numbers: Sequence[Any]) -> tuple[Any, ...]:
        """A backward pass is given the anchors first, and does not take them."""
        taken = tensors[len(self.anchored) if order else 0 :]
        return tuple(self._passes.call(self._number, order, taken, numbers))


def _check_apart(op: str, entry: Entry, values: Sequence[Any], place: int) -> None:
    """The forward pass writes to a copy, so the other argument would not see the write."""

    def ends(x: Any) -> tuple[Any, Any]:
        reach = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.storage_offset() * x.itemsize, (x.storage_offset() + reach + 1) * x.itemsize

    names, x = [argument["name"] for argument in entry["arguments"]], values[place]
    for n, y in enumerate(values):
        is_alias = n != place and isinstance(y, torch.Tensor) and torch._C._is_alias_of(x, y)
        if (
            is_alias
            and x.numel()
            and y.numel()
            and ends(x)[0] < ends(y)[1]
            and ends(y)[0] < ends(x)[1]
        ):
            raise ValueError(f"{op} writes to {names[place]}, which overlaps {names[n]}")


@dataclass
class _Step:
    """A pass, and the numbers that it takes."""

    owner: Differentiable
    order: int
    numbers: Sequence[Any]


class _Pass(Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @classmethod
    def record(cls, *args: Any) -> Any:
        """`apply` inspects the signature of `forward` at each call, for longer than a pass runs."""
        is_transformed = torch._C._are_functorch_transforms_active()
        return cls.apply(*args) if is_transformed else super(Function, cls).apply(*args)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise lacks_forward_mode(ctx.step.owner.op)


class _Forward(_Pass):
    @staticmethod
    def forward(owner: Differentiable, *values: Any) -> tuple[Any, ...]:
        tensors = [x for n, x in enumerate(values) if n not in owner.numbers]
        outputs = owner.call(0, tensors, [values[n] for n in owner.numbers])
        anchors = (values[n] for n in owner.anchored)
        return (*outputs, *(x.new_empty_strided(x.shape, (0,) * x.ndim) for x in anchors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        owner, *values = (*inputs, *outputs)
        ctx.mark_non_differentiable(*outputs[owner.further])
        ctx.save_for_backward(*(values[n] for n in owner.saved))
        numbers = [values[n] for n in owner.kept_numbers]
        _remember(ctx, _Step(owner, 0, numbers), [outputs[n] for n in owner.cotangents])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        owner = ctx.step.owner
        gradients = _gradients(ctx, [cotangents[n] for n in owner.cotangents])
        found = dict(zip(owner.arguments, gradients, strict=False))
        for n, x in zip(owner.anchored, cotangents[owner.further.stop :], strict=True):
            if x is not None:
                found[n] = found[n] + x if n in found else x
        return None, *map(found.get, range(len(ctx.needs_input_grad) - 1))


class _Backward(_Pass):
    """Its tensors are those that the forward pass saved, and then the cotangents of each order."""

    @staticmethod
    def forward(step: _Step, *tensors: Any) -> tuple[Any, ...]:
        return step.owner.call(step.order, tensors, step.numbers)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        step, *tensors = inputs
        ctx.save_for_backward(*tensors)
        _remember(ctx, step, outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        owner, count = ctx.step.owner, len(ctx.needs_input_grad) - 1
        places = [*owner.variables, *range(len(owner.saved), count)]
        found = dict(zip(places, _gradients(ctx, cotangents), strict=False))
        return None, *map(found.get, range(count))


def _remember(ctx: Any, step: _Step, outputs: Sequence[Tensor]) -> None:
    ctx.step = step
    ctx.set_materialize_grads(False)
    ctx.types = [(x.shape, x.dtype, x.device) for x in outputs] if len(outputs) > 1 else []


def _gradients(ctx: Any, cotangents: Sequence[Any]) -> Sequence[Any]:
    """Runs the pass of the next order, unless no result is used."""
    used = [x is not None for x in cotangents]
    if not any(used):
        return ()
    if not all(used):
        cotangents = [
            torch.zeros((), dtype=dtype, device=device).expand(shape) if x is None else x
            for x, (shape, dtype, device) in zip(cotangents, ctx.types, strict=True)
        ]
    below, flags = ctx.step, used if len(used) > 1 else []
    step = _Step(below.owner, below.order + 1, [*below.numbers, *flags])
    is_recorded = torch.is_grad_enabled() or forward_ad._current_level >= 0
    run = _Backward.apply if is_recorded else _Backward.forward
    return run(step, *ctx.saved_tensors, *cotangents)


class NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """As for PyTorch's own ops, the error comes only if the gradient is asked for."""

    @staticmethod
    def forward(ctx: Any, op: str, compute: Any, *values: Any) -> tuple[Any, ...]:
        ctx.op = op
        return tuple(compute())

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> None:
        raise lacks_gradient(ctx.op)


def lacks_gradient(op: str) -> RuntimeError:
    return RuntimeError(f"{op} has no backward pass; build it with @pt.op(..., grad=True)")


def lacks_forward_mode(op: str) -> NotImplementedError:
    return NotImplementedError(
        f"{op} has no forward-mode gradient; use reverse mode, such as torch.func.jacrev"
    )
