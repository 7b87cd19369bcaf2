"""Joins an op's two passes to autograd. Each is a custom op too, which a compiler can trace."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ...aot.arguments import Overload
from ...aot.interface import PASSES, Entry
from .exchange import device_of, run
from .overloads import Call, Signature
from .shapes import Sizes, empty

_SCHEMA = "(int signature, Tensor[] tensors, Scalar[] numbers) -> Tensor[]"
#: The CUDA graphs of `torch.compile` need every result to come from PyTorch's own allocator.
TAGS = [torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe]


class Passes:
    def __init__(self, op: str, library: Any, name: str, signatures: Sequence[Signature]) -> None:
        """Defines `name_forward` and `name_backward` in the `library`."""
        self.op, self._signatures, self._ops = op, signatures, {}
        for key in PASSES if any("gradient" in x.entry for x in signatures) else ():
            library.define(f"{name}_{key}{_SCHEMA}", tags=TAGS)
            library.impl(f"{name}_{key}", partial(self._run, key), "CompositeExplicitAutograd")
            self._ops[key] = getattr(getattr(torch.ops, library.ns), f"{name}_{key}").default
            torch.library.register_fake(self._ops[key], partial(self._shapes, key), lib=library)

    def call(self, key: str, number: int, values: Sequence[Any]) -> list[Any]:
        tensors = [x for x in values if isinstance(x, torch.Tensor)]
        numbers = [x for x in values if not isinstance(x, torch.Tensor)]
        with torch._C._AutoDispatchBelowAutograd():
            return list(self._ops[key](number, tensors, numbers))

    def _run(self, key: str, number: int, tensors: Any, numbers: Any) -> list[Any]:
        signature = self._signatures[number]
        op = signature.passes(device_of(tensors).type == "cuda")[key]
        return run(op, _merged(signature.entry["gradient"][key], tensors, numbers))

    def _shapes(self, key: str, number: int, tensors: Any, numbers: Any) -> list[Any]:
        entry = self._signatures[number].entry["gradient"][key]
        sizes = Sizes(Overload(entry, len).parameters, _merged(entry, tensors, numbers))
        return [
            empty(x, sizes.shape(x["shape"] or ()), device_of(tensors)) for x in entry["results"]
        ]

    def apply(self, call: Call) -> list[Any]:
        """The results, once the written arguments have their new values. Autograd records both."""
        entry = call.signature.entry
        written = [n for n, x in enumerate(entry["arguments"]) if x.get("written")]
        for n in written:
            _check_apart(self.op, entry, call.values, n)
        outputs = [*map(call.unfolded, _Differentiable.apply(self, call, *call.folded()))]
        for n, x in zip(written, outputs[len(entry["results"]) :], strict=True):
            call.values[n].copy_(x)
        return list(map(call.along_axis, outputs[: len(entry["results"])]))


def _merged(entry: Entry, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    sources = iter(tensors), iter(numbers)
    return [next(sources[x["shape"] is None]) for x in entry["arguments"]]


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


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, passes: Passes, call: Call, *values: Any) -> tuple[Any, ...]:
        entry = call.signature.entry
        outputs = passes.call("forward", call.number, values)
        kept = [[*values, *outputs][n] for n in entry["gradient"]["kept"]]
        ctx.save_for_backward(*(x for x in kept if isinstance(x, torch.Tensor)))
        ctx.numbers = [x for x in kept if not isinstance(x, torch.Tensor)]
        ctx.passes, ctx.number, ctx.entry = passes, call.number, entry
        count = len(entry["results"]) + sum(x.get("written", False) for x in entry["arguments"])
        return tuple(outputs[:count])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        passes, gradient = ctx.passes, ctx.entry["gradient"]
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"{passes.op} cannot be differentiated twice, as create_graph=True asks; take the "
                "first gradient with pt.grad, inside an op that has grad=True"
            )
        tensors = [*ctx.saved_tensors, *(cotangents[n] for n in gradient["cotangents"])]
        found = passes.call("backward", ctx.number, [*tensors, *ctx.numbers])
        by_place = dict(zip(gradient["arguments"], found, strict=True))
        return None, None, *map(by_place.get, range(len(ctx.entry["arguments"])))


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
