"""The structural ops, each one record: its operands, attributes, traits, type rule and meaning.

Everything else that a user can write is a plain function over these.
"""

from . import arithmetic, control, growing, movement, symbols  # noqa: F401 (each adds its records)
from .registry import OPS

__all__ = ["OPS"]
