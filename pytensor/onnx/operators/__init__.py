"""One function for each of ONNX's operators. Any other that has a function body runs as that."""

from . import (  # noqa: F401
    control,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    movement,
    normalising,
    products,
    quantised,
    recurrent,
    reductions,
    sampling,
    sequences,
    signals,
)
from .table import OPERATORS as OPERATORS
