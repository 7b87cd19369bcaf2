"""An op's forward and backward passes as custom ops of their own, which a compiler can trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ...aot.arguments import Overload
from ...aot.interface import PASSES, Entry
from .direct import is_watched, plain_arrays
from .exchange import as_tensor, device_of, run
from .overloads import Signature
from .shapes import Sizes, empty

SCHEMA = "(int signature, int order, Tensor[] tensors, Scalar[] numbers) -> Tensor[]"
#: The CUDA graphs of `torch.compile` need every result to come from PyTorch's own allocator.
TAGS = [torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe]


class Passes:
    def __init__(self, library: Any, name: str, signatures: Sequence[Signature]) -> None:
        """Defines `name_forward` and `name_backward` in the `library`."""
        self._signatures, self._ops = signatures, list[Any]()
        for full in (f"{name}_{key}" for key in PASSES):
            library.define(full + SCHEMA, tags=TAGS)
            library.impl(full, self._run, "CompositeExplicitAutograd")
            self._ops.append(op := getattr(getattr(torch.ops, library.ns), full).default)
            torch.library.register_fake(op, self._shapes, lib=library)
            torch.library.register_vmap(op, self._mapped, lib=library)

    def call(self, number: int, order: int, tensors: Any, numbers: Any) -> list[Any]:
        """A pass of the signature with that `number`. The forward one has the order 0."""
        if not is_watched() and (arrays := plain_arrays(tensors)):
            op = self._signatures[number].pass_of(order, False)
            return list(map(as_tensor, op(*_merged(op._entries[0], arrays, numbers))))
        with torch._C._AutoDispatchBelowAutograd():
            return list(self._ops[order > 0](number, order, tensors, numbers))

    def _run(self, number: int, order: int, tensors: Any, numbers: Any) -> list[Any]:
        op = self._signatures[number].pass_of(order, device_of(tensors).type == "cuda")
        return run(op, _merged(op._entries[0], tensors, numbers))

    def _shapes(self, number: int, order: int, tensors: Any, numbers: Any) -> list[Any]:
        signature, device = self._signatures[number], device_of(tensors)
        entry = (
            signature.pass_of(order, device.type == "cuda")._entries[0]
            if order > 1
            else signature.entry["gradient"][PASSES[order]]
        )
        sizes = Sizes(Overload(entry, len).parameters, _merged(entry, tensors, numbers))
        return [empty(x, sizes.shape(x["shape"] or ()), device) for x in entry["results"]]

    def _mapped(
        self, info: Any, axes: Any, number: int, order: int, tensors: Any, numbers: Any
    ) -> tuple[list[Any], int]:
        """One call for each item, as `torch.vmap` makes of an op that takes no list."""
        pairs = list(zip(tensors, axes[2], strict=True))
        items = (
            [x if axis is None else x.select(axis, n) for x, axis in pairs]
            for n in range(info.batch_size)
        )
        results = (self.call(number, order, item, numbers) for item in items)
        return list(map(torch.stack, zip(*results, strict=True))), 0


def _merged(entry: Entry, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    sources = iter(tensors), iter(numbers)
    return [next(sources[x["shape"] is None]) for x in entry["arguments"]]
