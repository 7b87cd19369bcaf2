"""PTX to C, with the standard library alone.

`parser` reads the text. `module` and `function` lay out the C, and look each instruction up in
`table`, which `integers`, `floats`, `moves`, `memory`, `matrices` and `control` fill.
"""

from . import control, floats, integers, matrices, memory, moves  # noqa: F401
from .module import to_c
from .syntax import PTXError

__all__ = ["PTXError", "to_c"]
