"""The structural ops, each one record: its operands, attributes, traits, type rule and meaning.

Everything else that a user can write is a plain function over these.
"""

# Each adds its records.
from . import arithmetic, control, growing, movement, symbols, windows  # noqa: F401
from .registry import OPS

__all__ = ["OPS"]
