"""`np.einsum`, as diagonals, sums and a matmul for each pair of operands."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from string import ascii_letters
from typing import Any, NamedTuple, TypeAlias, cast

from ...ir import dtypes, shapes
from ...ir.dtypes import F32, F64, DType
from ...ir.expr import Size, product
from ..core.array import Array
from ..core.backend import TracingBackend, backend_of
from ..core.operands import common_dtype, converted, tensor
from ..functions import assignment
from ..functions.elementwise import minimum
from ..functions.manipulation import broadcast_to, permute_dims, reshape
from .contraction_order import Network, Tree
from .shaping import writable_diagonal

#: A letter, or for an axis that an ellipsis stands for, its place from the end of those.
_Label: TypeAlias = str | int
#: Capitals sort first, so the labels of the list form keep their order.
_LETTERS = sorted(ascii_letters)
_SUBSCRIPTS = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class Term(NamedTuple):
    x: Array
    labels: list[_Label]

    def size(self, label: _Label) -> Size:
        return self.x._shape[self.labels.index(label)]

    def grouped(self, *groups: Sequence[_Label]) -> Array:
        """With one axis for each group of labels, of size 1 if this term has none of them."""
        own = [[label for label in group if label in self.labels] for group in groups]
        x = permute_dims(self.x, [self.labels.index(label) for group in own for label in group])
        return reshape(x, [product(map(self.size, group)) for group in own])


def einsum(*arguments: Any, dtype: Any = None, out: Array | None = None) -> Array:
    text, *given = arguments if isinstance(arguments[0], str) else _from_lists(arguments)
    operands = [tensor(x) for x in given]
    inputs, output = _parse(text, [x.ndim for x in operands])
    everything = operands if out is None else [*operands, out]
    wanted = common_dtype(everything) if dtype is None else dtypes.supported(dtype)
    terms = []
    for x, labels in zip(operands, inputs, strict=True):
        y = converted(x, wanted)
        assignment.check_cast("an operand of np.einsum", x.dtype, y, "safe")
        terms.append(_without_repeats(Term(y, labels)))
    return contraction(terms, output, wanted)


def contraction(terms: Sequence[Term], output: Sequence[_Label], dtype: DType) -> Array:
    """The product of `terms`, summed over each label that `output` lacks.

    Where the best order depends on symbolic sizes, each call takes the cheapest of a few.
    """
    # As in NumPy, no product or partial sum is rounded to a half float.
    working = F32 if dtypes.is_half(dtype) and len(terms) > 1 else dtype
    terms = _broadcast([Term(converted(x, working), labels) for x, labels in terms])
    backend = backend_of(*(term.x for term in terms))
    sizes = {label: term.size(label) for term in terms for label in term.labels}
    network = Network([frozenset(term.labels) for term in terms], frozenset(output), sizes)

    def evaluated(tree: Tree) -> Term:
        if isinstance(tree, int):
            return terms[tree]
        return _contracted(evaluated(tree[0]), evaluated(tree[1]), {*network.kept(tree)})

    def cheapest(first: Tree, *others: Tree) -> Array:
        def result() -> Array:
            return _summed(evaluated(first), {*output}).grouped(*([label] for label in output))

        if not others:
            return result()
        lengths = {label: converted(backend.size(size), F64) for label, size in sizes.items()}
        own, *rivals = (network.cost(tree, lengths) for tree in (first, *others))
        wins = own <= reduce(minimum, rivals)
        return cast(TracingBackend, backend).choose(wins, result, lambda: cheapest(*others))

    return converted(cheapest(*network.good_orders()), dtype)


def _from_lists(arguments: Sequence[Any]) -> list[Any]:
    """The form `x, [0, 1], y, [1, 2], [0, 2]`, as a string and the operands."""

    def subscripts(labels: Sequence[Any]) -> str:
        if any(n is not ... and not 0 <= n < len(_LETTERS) for n in labels):
            raise ValueError(f"np.einsum: a label must lie in range({len(_LETTERS)}), got {labels}")
        return "".join("..." if n is ... else _LETTERS[n] for n in labels)

    text, paired = ",".join(map(subscripts, arguments[1::2])), len(arguments) // 2 * 2
    output = "".join(f"->{subscripts(labels)}" for labels in arguments[paired:])
    return [text + output, *arguments[:paired:2]]


def _parse(text: str, ranks: Sequence[int]) -> tuple[list[list[_Label]], list[_Label]]:
    left, arrow, right = text.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(ranks) or not all(re.fullmatch(_SUBSCRIPTS, x) for x in (*parts, right)):
        raise ValueError(f"np.einsum: {text!r} is not the subscripts of {len(ranks)} operands")
    inputs = [_labels(part, rank) for part, rank in zip(parts, ranks, strict=True)]
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    hidden = sum(isinstance(label, int) for label in counts)
    output = _labels(right, len(right.replace("...", "")) + hidden)
    if len({*output}) < len(output) or not {*output} <= counts.keys():
        raise ValueError(f"np.einsum: the result in {text!r} repeats a label, or has a new one")
    return inputs, output


def _labels(subscripts: str, rank: int) -> list[_Label]:
    before, ellipsis, after = subscripts.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not ellipsis):
        raise ValueError(f"np.einsum: the subscripts {subscripts!r} do not fit {rank} axes")
    return [*before, *range(-hidden, 0), *after]


def _without_repeats(term: Term) -> Term:
    """A label that is repeated takes a diagonal."""
    x, labels = term
    for label in labels:
        first, *others = (axis for axis, own in enumerate(labels) if own == label)
        if others:
            sizes = [(x._shape[axis],) for axis in (first, others[0])]
            shapes.same(backend_of(x).require, f"np.einsum: the sizes of {label}", sizes)
            left = [own for axis, own in enumerate(labels) if axis not in (first, others[0])]
            diagonal = writable_diagonal(x, 0, first, others[0])
            return _without_repeats(Term(diagonal, [*left, label]))
    return term


def _broadcast(terms: Sequence[Term]) -> list[Term]:
    """With one size for each label."""
    require, sizes = backend_of(*(term.x for term in terms)).require, dict[_Label, Size]()
    for x, labels in terms:
        known = tuple(sizes.get(label, 1) for label in labels)
        sizes.update(zip(labels, shapes.broadcast(require, [known, x._shape]), strict=True))
    return [Term(broadcast_to(x, [sizes[n] for n in labels]), labels) for x, labels in terms]


def _summed(term: Term, needed: set[_Label]) -> Term:
    x, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return Term(x.sum(axes, x.dtype), [n for n in labels if n in needed]) if axes else term


def _contracted(a: Term, b: Term, needed: set[_Label]) -> Term:
    a, b = _summed(a, needed | {*b.labels}), _summed(b, needed | {*a.labels})
    inner = [label for label in a.labels if label not in needed]
    batch = [label for label in a.labels if label in b.labels and label in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if not inner:
        each = [[label] for label in labels]
        return Term(a.grouped(*each) * b.grouped(*each), labels)
    each = [[label] for label in batch]
    matrices = a.grouped(*each, rows, inner) @ b.grouped(*each, inner, columns)
    return Term(reshape(matrices, [*map(a.size, batch + rows), *map(b.size, columns)]), labels)
