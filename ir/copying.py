"""Appends copies of operations to a builder, with other operands and sizes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .builder import Builder
from .definition import Trait
from .expr import LoopCounter, Size, Symbol, loop_counter, symbol, symbols_of
from .graph import Operation, Region, Value
from .sizes import substitute
from .terms import Term


class Copier:
    def __init__(self, builder: Builder, skipped: Trait = Trait.NONE) -> None:
        """It leaves out the operations that have any of the `skipped` traits."""
        self.builder, self._skipped = builder, skipped
        #: What stands for each value and size. Any other stands for itself.
        self.new: dict[Value, Value] = {}
        self.renamed: dict[Symbol, Size] = {}

    def __getitem__(self, x: Value) -> Value:
        return self.new.get(x, x)

    def bind(self, old: Value, new: Value) -> None:
        """`new` has the shape of `old`, though it may spell that in another way."""
        self.new[old] = Term(self.builder, new).expand(self.rename(old.type.shape)).value

    def copy(self, operations: Iterable[Operation]) -> None:
        for op in operations:
            if not op.has(self._skipped):
                self._copy(op)

    def rename(self, attribute: Any) -> Any:
        if isinstance(attribute, tuple):
            return tuple(map(self.rename, attribute))
        return substitute(attribute, self.renamed) if symbols_of(attribute) else attribute

    def _copy(self, op: Operation) -> None:
        builder = self.builder
        if op.has(Trait.OUTERMOST) and builder.operations is not builder.func.operations:
            self.renamed[op["name"]] = self.rename(op["value"])
            return
        if (old := op.symbol) is not None and op.definition.new_size:
            name = builder.new_name(op.definition.new_size.stem, old.text)
            self.renamed[old] = (
                loop_counter(name, self.rename(old.count))
                if isinstance(old, LoopCounter)
                else symbol(name, old.lo, old.hi)
            )
        attributes = {key: self.rename(value) for key, value in op.attributes.items()}
        attributes |= {key: self._region(region) for key, region in op.regions.items()}
        builder.locate = lambda: op.location
        results = builder.create(op.name, *(self[x] for x in op.operands), **attributes)
        for pair in zip(op.results, results, strict=True):
            self.bind(*pair)

    def _region(self, old: Region) -> Region:
        types = (x.type._replace(shape=self.rename(x.type.shape)) for x in old.arguments)
        with self.builder.region(types) as new:
            self.new.update(zip(old.arguments, new.arguments, strict=True))
            self.copy(old.operations)
            new.results = tuple(self[x] for x in old.results)
        return new
