"""The functions of `pt`, each written once for traces and for eager use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import assignment as assignment
    from . import indexing as indexing
    from . import products as products
    from . import reductions as reductions
else:

    def __getattr__(name):
        """`methods` reaches these as attributes, so that a first `+` need not import them."""
        if name not in ("assignment", "indexing", "products", "reductions"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f".{name}", __name__)
