"""What a structural op's record holds. The records themselves are in `ops/`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from .expr import Symbol
from .types import TensorType

TypeRule: TypeAlias = Callable[..., "TensorType | list[TensorType]"]
AttributeKind: TypeAlias = Literal[
    "int", "ints", "size", "sizes", "symbol", "str", "dtype", "tensor", "region"
]


class Trait(Flag):
    """What passes ask about an op, so that they need not know it by name."""

    NONE = 0
    #: Its result is its attribute `value`.
    CONSTANT = auto()
    #: An element depends only on its own position, and on its operands' elements there.
    ELEMENTWISE = auto()
    #: Every element is one of its first operand's, as in a view or a gather.
    PICKS = auto()
    #: It takes each element of its operand at most once, so a `Patch` of its result maps back.
    VIEW = auto()
    #: An element may be one of an operand's, unchanged.
    COPIES = auto()
    #: Its result is its first operand with some elements changed, so it can work in place.
    UPDATES = auto()
    #: It combines many elements into one. Half floats do that in f32, and round once.
    ACCUMULATES = auto()
    #: Its result may have a longer axis, or more elements, than any operand.
    GROWS = auto()
    #: Its bounds are beyond the prover and would clutter the IR, so the host plan checks them.
    HOST_CHECKED = auto()
    #: It may raise, so it is neither dropped nor merged with its like.
    EFFECT = auto()
    #: The size that it names depends on the elements of its operand.
    READS_DATA = auto()
    #: It asks how the caller passed an argument, so it can come before all else.
    INSPECTS_ARGUMENT = auto()
    #: It cannot stand in a region.
    OUTERMOST = auto()
    #: It runs its `body` again and again. Its operands are the first states.
    LOOP = auto()
    #: A loop whose first state says which elements still run. That one is not among its results.
    MASKED = auto()
    #: A loop that may combine what it only accumulates in any order.
    REORDERS = auto()
    #: It runs one of its regions, whose results are its own.
    BRANCHES = auto()
    #: Its result can take over the memory of its first operand, with another length or type.
    RESIZES = auto()
    #: No gradient reaches its first operand.
    DETACHES = auto()


class NewSize(NamedTuple):
    """How an op names a size: for its regions if it has any, and otherwise for all that follows."""

    #: What generated names start with.
    stem: str
    #: `make(name, *operand_types, **attributes)` gives the symbol, with its range.
    make: Callable[..., Symbol]


@dataclass(eq=False, repr=False)
class OpDefinition:
    name: str
    #: `type_rule(require, *operand_types, **attributes)` gives the result types, or raises.
    type_rule: TypeRule = lambda *_, **__: []
    #: The least and the greatest number of operands.
    operands: tuple[int, int | None] = (0, None)
    attributes: Mapping[str, AttributeKind] = field(default_factory=dict)
    traits: Trait = Trait.NONE
    #: Its meaning in NumPy, for tests and folding: `reference(*operands, **attributes)`. If it
    #: names a size, it gives that and then its results. The interpreter runs an op with regions.
    reference: Callable[..., Any] | None = None
    new_size: NewSize | None = None
    #: The first version of the text form that has it.
    since: int = 1
    #: `gradient(cotangent, result, *operands, **attributes)` gives the share of each operand in
    #: turn, from `Term`s. A `VIEW` needs none, and `gradients/` reverses an op with regions.
    gradient: Callable[..., Sequence[Any]] | None = None

    def __repr__(self) -> str:
        return f"opkiln.{self.name}"

    @cached_property
    def regions(self) -> tuple[str, ...]:
        """The attributes that hold them, in the order of the text form."""
        return tuple(key for key, kind in self.attributes.items() if kind == "region")

    @cached_property
    def symbol(self) -> str | None:
        """The attribute that holds its new size."""
        return next((key for key, kind in self.attributes.items() if kind == "symbol"), None)

    def check_operand_count(self, count: int) -> None:
        least, most = self.operands
        if count < least or (most is not None and count > most):
            expected = f"at least {least}" if most is None else least
            raise TypeError(f"{self.name} takes {expected} operands, got {count}")


#: What the text form writes at the end of a function, and of a region.
RETURN, YIELD = OpDefinition("return"), OpDefinition("yield")
