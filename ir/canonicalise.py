"""Rewrites a verified function into its canonical form, in one pass forward and one back.

No rewrite changes a value, a type or an error: there is no algebra on floats, and checks stay.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from . import blobs
from .builder import Builder
from .dead_code import eliminate_dead_code
from .definition import Trait
from .expr import LoopCounter, Size, Symbol, loop_counter, symbols_of
from .graph import Func, Operation, Region, Value, nested
from .ops import OPS
from .scalar import SCALAR_OPS, cast
from .sizes import substitute
from .slices import Span, span

#: The most elements of a constant that is folded.
_FOLDED_SIZE = 64


def canonicalise(func: Func) -> Func:
    func = Rewriter(func).run()
    eliminate_dead_code(func)
    return func


class Rewriter:
    """Rebuilds a function. An operation meets the rewrites after its operands have."""

    def __init__(self, source: Func) -> None:
        self.source = source
        types = {name: x.type for name, x in source.arguments.items()}
        self.builder = Builder(source.name, types, source.location, abbreviates=False)
        arguments = self.builder.func.arguments.values()
        self.new = dict(zip(source.arguments.values(), arguments, strict=True))
        self.seen = ChainMap[Hashable, Operation]()
        self.renamed: dict[Symbol, Size] = {}

    def run(self) -> Func:
        for op in nested(self.source.operations):
            if op.has(Trait.INSPECTS_ARGUMENT):  # Hoisted, so that no loop has one.
                self._rebuild(op)
        self._block(self.source.operations)
        results = [self.new[x] for x in self.source.results]
        return self.builder.finish(results, self.source.returns_tuple, self.source.written)

    def _block(self, operations: list[Operation]) -> None:
        for op in operations:
            if not op.has(Trait.INSPECTS_ARGUMENT):
                self._rebuild(op)

    def _rebuild(self, op: Operation) -> None:
        if isinstance(counter := op.symbol, LoopCounter):
            self.renamed[counter] = loop_counter(counter.text, self._rename(counter.count))
        attributes = {key: self._rename(value) for key, value in op.attributes.items()}
        attributes |= {key: self._region(region) for key, region in op.regions.items()}
        self.builder.locate = lambda: op.location
        results = self.create(op.name, *(self.new[x] for x in op.operands), **attributes)
        self.new.update(zip(op.results, results, strict=True))

    def _region(self, old: Region) -> Region:
        types = (x.type._replace(shape=self._rename(x.type.shape)) for x in old.arguments)
        self.seen = self.seen.new_child()
        with self.builder.region(types) as body:
            self.new.update(zip(old.arguments, body.arguments, strict=True))
            self._block(old.operations)
            body.results = tuple(self.new[x] for x in old.results)
        self.seen = self.seen.parents
        return body

    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        op = Operation(OPS[name], operands, attributes)
        for rewrite in _REWRITES.get(name, ()):
            if (replacement := rewrite(self, op)) is not None:
                return (replacement,)
        if op.has(Trait.EFFECT | Trait.RESIZES):
            return self.builder.create(name, *operands, **attributes)
        key = (name, operands, *(_key(v) for k, v in sorted(attributes.items()) if k != "symbol"))
        if key not in self.seen:
            self.builder.create(name, *operands, **attributes)
            self.seen[key] = self.builder.operations[-1]
        elif "symbol" in attributes:
            self.renamed[op["symbol"]] = self.seen[key]["symbol"]
        return self.seen[key].results

    def value(self, name: str, /, *operands: Value, **attributes: Any) -> Value:
        return self.create(name, *operands, **attributes)[0]

    def _rename(self, attribute: Any) -> Any:
        if isinstance(attribute, tuple):
            return tuple(map(self._rename, attribute))
        return substitute(attribute, self.renamed) if symbols_of(attribute) else attribute


def _key(attribute: Any) -> Hashable:
    """Constants compare by their bits, so 0.0 is not -0.0."""
    if isinstance(attribute, np.ndarray):
        bits = blobs.name_of(attribute) if blobs.is_blob(attribute) else attribute.tobytes()
        return attribute.dtype.str, attribute.shape, bits
    return attribute.str if isinstance(attribute, np.dtype) else attribute


def _source(op: Operation, name: str) -> Operation | None:
    """The operation that gives `op`'s first operand, if it is a `name`."""
    producer = op.operands[0].producer
    return producer if producer is not None and producer.name == name else None


def _span(op: Operation) -> Span:
    return span(op["start"], op["step"], op["size"])


# Each rewrite gives the value that replaces an operation, or None.


def _whole_axis_slice(_: Rewriter, op: Operation) -> Value | None:
    (x,) = op.operands
    return x if _span(op).covers(x.type.shape[op["axis"]]) else None


def _slice_of_slice(r: Rewriter, op: Operation) -> Value | None:
    """Slices of one axis compose, and slices of different axes sort by axis so that they meet."""
    if (inner := _source(op, "slice")) is None or inner["axis"] < op["axis"]:
        return None
    if inner["axis"] == op["axis"]:
        both = _span(inner).then(_span(op))
        return r.value("slice", *inner.operands, axis=op["axis"], **both._asdict())
    return r.value("slice", r.value("slice", *inner.operands, **op.attributes), **inner.attributes)


def _respell_slice(r: Rewriter, op: Operation) -> Value | None:
    if _span(op) == (op["start"], op["step"], op["size"]):
        return None
    return r.value("slice", *op.operands, axis=op["axis"], **_span(op)._asdict())


def _identity_permute(_: Rewriter, op: Operation) -> Value | None:
    return op.operands[0] if list(op["axes"]) == sorted(op["axes"]) else None


def _permute_of_permute(r: Rewriter, op: Operation) -> Value | None:
    if (inner := _source(op, "permute")) is None:
        return None
    return r.value("permute", *inner.operands, axes=tuple(inner["axes"][a] for a in op["axes"]))


def _same_shape(_: Rewriter, op: Operation) -> Value | None:
    return op.operands[0] if op.operands[0].type.shape == op["shape"] else None


def _reshape_of_reshape(r: Rewriter, op: Operation) -> Value | None:
    inner = _source(op, "reshape")
    return None if inner is None else r.value("reshape", *inner.operands, shape=op["shape"])


def _identity_cast(_: Rewriter, op: Operation) -> Value | None:
    return op.operands[0] if op.operands[0].type.dtype == op["dtype"] else None


def _lone_piece(_: Rewriter, op: Operation) -> Value | None:
    return op.operands[0] if len(op.operands) == 1 else None


def _whole_insert(_: Rewriter, op: Operation) -> Value | None:
    x, piece = op.operands
    spans = map(span, op["starts"], op["steps"], piece.type.shape)
    return piece if all(map(Span.covers, spans, x.type.shape)) else None


def _fill(r: Rewriter, op: Operation) -> Value | None:
    if not blobs.is_fill(array := op["value"]):
        return None
    return r.value("expand", r.value("constant", value=np.array(array.flat[0])), shape=array.shape)


def _known_size(r: Rewriter, op: Operation) -> Value | None:
    known = isinstance(op["value"], int) and -(2**63) <= op["value"] < 2**63
    return r.value("constant", value=np.array(op["value"], np.int64)) if known else None


def _small_constants(op: Operation) -> list[Any] | None:
    """Its operands, if they all are such."""
    sources = [x.producer for x in op.operands]
    arrays = [source["value"] for source in sources if source and source.has(Trait.CONSTANT)]
    are_small = all(array.size <= _FOLDED_SIZE for array in arrays)
    return arrays if are_small and len(arrays) == len(sources) else None


def _fold_cast(r: Rewriter, op: Operation) -> Value | None:
    if not (arrays := _small_constants(op)):
        return None
    with np.errstate(all="ignore"):
        return r.value("constant", value=cast(arrays[0], op["dtype"]))


def _fold_map(r: Rewriter, op: Operation) -> Value | None:
    """Only where NumPy gives the very bits that a kernel would."""
    scalar_op = SCALAR_OPS[op["fn"]]
    if not (arrays := _small_constants(op)) or not scalar_op.rounds_alike(arrays[0].dtype):
        return None
    with np.errstate(all="ignore"):
        return r.value("constant", value=np.asarray(scalar_op.evaluate(*arrays)))


_REWRITES: dict[str, list[Callable[[Rewriter, Operation], Value | None]]] = {
    "constant": [_fill],
    "slice": [_whole_axis_slice, _slice_of_slice, _respell_slice],
    "permute": [_identity_permute, _permute_of_permute],
    "expand": [_same_shape],
    "reshape": [_same_shape, _reshape_of_reshape],
    "cast": [_identity_cast, _fold_cast],
    "map": [_fold_map],
    "detach": [lambda _, op: op.operands[0]],
    "concat": [_lone_piece],
    "insert": [_whole_insert],
    "size": [_known_size],
}
