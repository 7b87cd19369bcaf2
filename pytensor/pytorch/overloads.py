"""One signature of an op, for tensors that may have no elements to run it on."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ...aot.arguments import number_types
from ...aot.interface import PASSES, Case, Entry, cases_of, is_same
from ...aot.mismatches import Problem, first_problem, mismatch
from ...ir import dtypes
from ..ops import Op
from ..variants import Variant
from .exchange import DTYPES, device_of, placeholder
from .shapes import Sizes, empty

SYMBOLIC = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}


class Signature:
    def __init__(
        self,
        entry: Entry,
        passes: Callable[[bool], Mapping[str, Any]],
        higher: Callable[[int, bool], Any],
    ) -> None:
        """`passes` gives the forward and the backward one, for the CPU or with True for GPUs.

        `higher` gives the backward pass of an order above 1.
        """
        self.entry, (self.case,) = entry, cases_of([entry], len)
        self._passes, self._higher = cache(passes), cache(higher)
        code, places = self.case.any_code, tuple(range(len(entry["results"])))
        #: What the op returns, with a number for each tensor.
        self.form = (
            code.build(places)
            if code.build
            else places
            if code.returns_tuple
            else next(iter(places), None)
        )
        self._types = [
            number_types(dtypes.parse(x.dtype)) if x.shape is None else DTYPES[x.dtype]
            for x in self.case.parameters
        ]

    @staticmethod
    def of(op: Op[...], variant: Variant, entry: Entry) -> Signature:
        return Signature(entry, partial(op._passes, variant), partial(op._higher_pass, variant))

    def pass_of(self, order: int, on_gpu: bool) -> Any:
        """The forward pass has the order 0."""
        return self._higher(order, on_gpu) if order > 1 else self._passes(on_gpu)[PASSES[order]]

    def takes(self, given: Mapping[str, Any]) -> bool:
        """Whether it has an entry for just these names."""
        names = [*self.case.names, *["axis"] * self.case.takes_axis]
        return all(x in given for x in names) and all(x in names or x == "axis" for x in given)

    def values(self, given: Mapping[str, Any]) -> list[Any] | None:
        """The arguments of its machine code, with each core last; or None unless they fit."""
        case, values = self.case, []
        sizes: dict[str, Any] = {}
        axis = given["axis"] if case.takes_axis else -1
        if not self.takes(given):
            return None
        if not all(is_same(given[name], x) for name, x in case.fixed.items()):
            return None
        for parameter, wanted in zip(case.parameters, self._types, strict=True):
            values.append(x := given[parameter.name])
            if parameter.shape is None:
                if SYMBOLIC.get(type(x), type(x)) not in wanted:
                    return None
                continue
            rank = len(parameter.shape)
            if not isinstance(x, torch.Tensor) or x.dtype != wanted:
                return None
            if x.ndim < rank or (x.ndim > rank and not parameter.batched):
                return None
            if parameter.batched and rank == 1 and axis != -1:
                values[-1] = x = x.movedim(axis, -1)
            for size, actual in zip(parameter.shape, x.shape[x.ndim - rank :], strict=True):
                if actual != (size if isinstance(size, int) else sizes.setdefault(size, actual)):
                    return None
        return values


class Call:
    """The first signature that some arguments fit, and their batch axes."""

    def __init__(self, op: str, signatures: Sequence[Signature], given: Mapping[str, Any]) -> None:
        self.number, self.values = matching(op, signatures, given)
        self.signature = signatures[self.number]
        case = self.signature.case
        self._axis = given["axis"] if case.takes_axis else -1
        #: For each batched argument, by its place, where its core starts.
        self._ends = {
            n: self.values[n].ndim - len(x.shape or ())
            for n, x in enumerate(case.parameters)
            if x.batched
        }
        shapes = [self.values[n].shape[:end] for n, end in self._ends.items()]
        self._batch = (
            (shapes[0] if len(shapes) == 1 else torch.broadcast_shapes(*shapes)) if shapes else None
        )

    def empty_results(self) -> list[Any]:
        sizes, results = Sizes(self.signature.case.parameters, self.values), []
        for type in self.signature.entry["results"]:
            shape = sizes.shape((type["shape"] or ())[0 if self._batch is None else 2 :])
            if self._batch is not None:
                before = self._axis % (len(self._batch) + 1)
                shape = [*self._batch[:before], *shape, *self._batch[before:]]
            results.append(empty(type, shape, device_of(self.values)))
        return results

    def folded(self) -> list[Any]:
        """The arguments, with the two batch axes that the passes have."""
        values, batch = list(self.values), self._batch or ()
        rows, ranks = math.prod(batch), (values[n].ndim - end for n, end in self._ends.items())
        # With a sum over the rows, threads share only the first axis. Lanes go along the second.
        places = self.signature.entry["gradient"]["arguments"]
        is_summed = any(ranks) and any(n not in self._ends for n in places)
        pair = (rows, 1) if is_summed else (1, rows)
        for n, end in self._ends.items():
            core = values[n].shape[end:]
            whole = values[n] if values[n].shape[:end] == batch else values[n].expand(*batch, *core)
            values[n] = whole.reshape(*pair, *core)
        return values

    def unfolded(self, x: Any) -> Any:
        """A result of the forward pass, with the arguments' batch axes first."""
        return x if self._batch is None else x.reshape((*self._batch, *x.shape[2:]))

    def along_axis(self, x: Any) -> Any:
        """That result, with its core where the arguments have theirs."""
        rank = len(self._batch or ())
        after = tuple(range(self._axis % (rank + 1), rank))
        return x.movedim(after, tuple(range(-len(after), 0))).contiguous() if after else x


def matching(
    op: str, signatures: Sequence[Signature], given: Mapping[str, Any]
) -> tuple[int, list[Any]]:
    """The place of the first that fits, and its `values`. Otherwise it raises as the op would."""
    for n, signature in enumerate(signatures):
        if (values := signature.values(given)) is not None:
            return n, values
    problems = (_problem(x.case, given) for x in signatures if x.takes(given))
    if found := [x for x in problems if x]:
        raise mismatch(op, found)
    raise TypeError(f"{op}: no signature takes these arguments; pass a tensor for a tensor entry")


def _problem(case: Case, given: Mapping[str, Any]) -> Problem | None:
    def plain(name: str, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return placeholder(x.dtype, x.shape)
        x = SYMBOLIC[type(x)](x) if type(x) in SYMBOLIC else x
        is_tensor = any(p.name == name and p.shape is not None for p in case.parameters)
        return np.asarray(x) if is_tensor else x

    values = {name: plain(name, x) for name, x in given.items()}
    return first_problem(case, values, values["axis"] if case.takes_axis else -1)
