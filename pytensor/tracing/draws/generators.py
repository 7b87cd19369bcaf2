"""Finds the random generators of NumPy and of `random`, and reads their states."""

from __future__ import annotations

import gc
import random
import sys
from collections import deque
from collections.abc import Iterable
from functools import cache
from itertools import compress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..locations import is_standard
from .purity import unpacked

#: A SeedSequence counts, as each `spawn` gives other children.
_NUMPY_TYPES = ("Generator", "RandomState", "BitGenerator", "SeedSequence")
#: A search through more objects than this is not repeated.
_FEW = 64


class GeneratorSearch:
    """Whatever is put into an object later has been named on its way there."""

    def __init__(self) -> None:
        self._searched: dict[int, Any] = {}

    def generators_in(self, value: Any, with_attributes: bool) -> list[Any]:
        """Those that whoever holds `value` can draw from without naming them."""
        found, size = [], 0
        seen: dict[int, Any] = {}
        pending = [value]
        while pending:
            parts, work = unpacked(pending, seen, self._searched)
            pending, size = [], size + work
            for x in parts:
                if generator := _generator_behind(x):
                    found += generator
                    del seen[id(x)]  # Whoever names it next must be told of it.
                else:
                    pending += _parts(x, with_attributes or x is not value)
        if size > _FEW:
            self._searched |= seen
        return found


@cache
def is_exempt(module: str, file: str = "") -> bool:
    """The standard library's draws, as for a temporary file's name, are its own affair."""
    package = module.partition(".")[0]
    return package in ("numpy", "opkiln") or (is_standard(module, file) and package != "statistics")


def numpy_global() -> Any:
    return vars(np.random.mtrand)["_rand"]


def is_numpy(x: Any, *names: str) -> bool:
    return issubclass(type(x), _numpy_types(*names))


def is_generator(x: Any) -> bool:
    if issubclass(type(x), random.Random):
        return not issubclass(type(x), random.SystemRandom)
    return is_numpy(x, *_NUMPY_TYPES)


def young_sources() -> list[Any]:
    """The bit generators and seed sequences made since the last collection, in that order."""
    objects, bases = gc.get_objects(0), _numpy_types("BitGenerator", "SeedSequence")
    kinds = list(map(type, objects))
    wanted = {kind for kind in set(kinds) if issubclass(kind, bases)}
    return list(compress(objects, map(wanted.__contains__, kinds))) if wanted else []


def bits_of(generator: Any) -> Any:
    """Several of NumPy's generators may draw from one source of bits."""
    return getattr(generator, "_bit_generator", generator)


def state_of(generator: Any) -> object:
    def comparable(x: Any) -> object:
        if isinstance(x, dict):
            return tuple(map(comparable, x.values()))
        return x.tobytes() if isinstance(x, np.ndarray) else x

    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if is_numpy(generator, "SeedSequence"):
        return generator.n_children_spawned
    is_legacy = hasattr(generator, "get_state")
    return comparable(generator.get_state(legacy=False) if is_legacy else generator.state)


def _numpy_types(*names: str) -> tuple[type, ...]:
    """None can exist before `numpy.random` is imported, which takes too long to do for nothing."""
    return tuple(filter(None, map(vars(sys.modules.get("numpy.random", sys)).get, names)))


def _generator_behind(x: Any) -> list[Any]:
    """Two functions of `np.random` draw from the global generator without being its methods."""
    owner = x.__self__ if type(x) is MethodType else x
    if is_generator(owner):
        return [owner]
    if x is random:
        return [vars(random)["_inst"]]
    module = sys.modules.get("numpy.random")
    is_global = module and id(x) in map(id, (module, *map(vars(module).get, ("ranf", "sample"))))
    return [numpy_global()] if is_global and x is not None else []


def _parts(x: Any, with_attributes: bool) -> Iterable[Any]:
    """The collector knows of slots and of a C object's fields, and runs none of their code."""
    kind = type(x)
    module = str(kind.__module__)
    if kind is BuiltinMethodType:
        return () if isinstance(x.__self__, ModuleType) else [x.__self__]
    if kind is np.ndarray:
        return x.ravel().tolist() if x.dtype == object else ()
    if issubclass(kind, type | FunctionType | MethodType) or module.startswith("opkiln."):
        return ()
    if issubclass(kind, dict | deque):
        is_open = True
    elif kind is SimpleNamespace or not is_exempt(module):
        is_open = with_attributes
    else:
        # Such as `partial`, `np.vectorize` and `map`, which call what they hold out of our sight.
        is_open = callable(x) or hasattr(kind, "__next__")
    return gc.get_referents(x) if is_open else ()
