"""All that rewritten code calls."""

# ruff: noqa: F401

from .branches import (
    choice,
    comparisons,
    conjunction,
    disjunction,
    if_statement,
    negation,
    truth,
    unless_jumped,
)
from .calls import callee, getting, getting_later, indexed, iterating
from .calls import entered as entered
from .comprehensions import collected, folded, generated
from .effects import (
    ItemPlaces,
    attribute_place,
    augmented,
    consumed,
    made,
    rebinding,
    repeated,
    setting_attribute,
    unpacked,
    update,
)
from .errors import interpolated, raising, shown
from .frames import Frame, cancel_jumps, jump, read, result
from .handlers import catching, entering, trying
from .loops import for_loop, while_loop
from .numbers import contained, equal, identical, matched, ordered
from .recurrences import LoopFacts
