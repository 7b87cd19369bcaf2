"""`pt.load`, apart from `pt.op`, which takes longer to import."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .pickles import TENSORS

if TYPE_CHECKING:
    from ..aot.loader import Kernels


def load(path: str | os.PathLike[str]) -> Kernels:
    """The ops in a file that `opkiln build` wrote, or in the only such file of a folder."""
    from ..aot import loader

    return loader.load(path, TENSORS)
