"""Refuses a random draw during tracing, which would be the same constant at every call.

A generator that the op itself has seeded gives the plain function the same numbers each time too,
so it is allowed. A draw shows as a change in the state of a generator that this thread's code has
named. Nothing of NumPy's or of `random`'s is patched.
"""

from __future__ import annotations

import gc
import os
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import count, islice
from types import BuiltinMethodType, CodeType, FrameType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from .observing import Ending, Observer
from .purity import cannot_draw
from .tracer import Trace

#: A SeedSequence counts, as each `spawn` gives other children.
_NUMPY_TYPES = ("Generator", "RandomState", "BitGenerator", "SeedSequence")
_RESTORERS = ("set_state", "setstate")
#: How many objects within a value are searched for generators.
_MOST_PARTS = 256
_PLAIN = (float, int, bool, str, type(None), np.ndarray)
_LOOP_BODY = Trace.body.__code__
_SEED = random.Random.seed.__code__
_ENTROPY = [vars(random.SystemRandom)[n].__code__ for n in ("random", "getrandbits", "randbytes")]

_UNSEEDED = (
    "{at} draws from a random generator that the op has not seeded, so every call would get the "
    "same numbers. Draw them outside the op and pass them as an argument, or seed a generator "
    "inside it, as in np.random.default_rng(0)"
)
_IN_LOOP = (
    "{at} draws random numbers in the body of a loop, which is traced once, so every step would "
    "get the same numbers. Draw them for all the steps before the loop, and index them"
)


def refusing_draws(run: Callable[..., Any], function: object) -> Callable[..., Any]:
    """`run` calls `function`. Watching makes a trace three times as slow, and most need none."""

    def watched(*arguments: Any) -> Any:
        draws = _Draws()
        draws.named(function, with_attributes=False)
        try:
            with draws.observing():
                result = run(*arguments)
        finally:
            draws.finish()
        # Raised only now, so that no handler in the op can swallow it.
        if draws.refusal:
            raise TypeError(draws.refusal)
        return result

    return run if cannot_draw(function) else watched


class _Draws(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.refusal: str | None = None
        self._outermost = sys._getframe(1)
        #: Each generator that has been named, with its last state, by its `id`.
        self._watched: dict[int, tuple[Any, object]] = {}
        #: Those that may not be drawn from here, of which the states are compared after each call.
        self._guarded: dict[int, Any] = {}
        #: The scope in which each source of bits was seeded. A scope is the op or a loop's body.
        self._seeded: dict[int, int] = {}
        self._scopes, self._numbers = [0], count(1)
        #: What the system has given as seeds, and the call that may be asking for one.
        self._entropy: set[int] = set()
        self._seeding: FrameType | None = None
        #: The generators that were last named or made.
        self._latest: list[Any] = []
        self._imports = 0
        self._collects = False
        # Compiled code names nothing. With no other thread, a draw can only be ours all the same.
        if "numpy.random" in sys.modules and len(sys._current_frames()) == 1:
            self._watch(_numpy_global())

    def finish(self) -> None:
        self._resume_collecting()
        self._check(None)

    def steps_through(self, frame: FrameType) -> bool:
        module, file = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")
        return not (_is_exempt(str(module), str(file or "")) or self._imports)

    def is_method_owner(self, value: Any) -> bool:
        return _is_generator(value)

    def may_let_go(self, code: CodeType) -> bool:
        kinds = (random.Random, *_numpy_types())
        return not any(hasattr(kind, name) for name in code.co_names for kind in kinds)

    def named(self, value: Any, with_attributes: bool) -> bool:
        found = list(_generators_in(value, with_attributes))
        for generator in found:
            self._watch(generator)
        self._latest = found or self._latest
        return bool(found)

    def entered(self, frame: FrameType) -> Ending | None:
        code = frame.f_code
        if code is _LOOP_BODY:
            return self._enter_loop(frame)
        if code.co_name == "_find_and_load":
            return self._enter_import(frame)
        if frame.f_globals is not vars(random) or self._imports:
            return None
        caller = _caller_of(frame)
        if not caller or not self.steps_through(caller):
            return None
        if code is _SEED and not isinstance(frame.f_locals["self"], random.SystemRandom):
            generator, seed = frame.f_locals["self"], frame.f_locals["a"]
            return lambda _: self._reseed(generator, seed is not None)
        if code in _ENTROPY and caller is self._seeding:
            return self._entropy.add
        if code in _ENTROPY:
            self._refuse(_UNSEEDED, caller)
        return None

    def calling(self, callee: Any, method: str | None, frame: FrameType) -> Ending | None:
        owner = callee.__self__ if type(callee) in (MethodType, BuiltinMethodType) else None
        name = callee.__name__ if _is_generator(owner) else None
        if "numpy.random" in sys.modules and not self._imports:
            if callee is np.random.seed:
                owner, name = _numpy_global(), "seed"
            if name == "seed" and not isinstance(owner, random.Random):
                return self._seeding_call(frame, lambda entropy: self._reseed(owner, not entropy))
            if _makes_generators(callee):
                return self._making_call(frame, [])
            if method in ("spawn", "jumped") and self._latest and (name or callee is None):
                return self._making_call(frame, self._latest)
        if name in _RESTORERS:
            return lambda _: self._reseed(owner, False)
        return (lambda _: self._check(frame)) if self._guarded else None

    def _seeding_call(self, frame: FrameType, then: Callable[[bool], None]) -> Ending:
        """`then` is told whether the call took entropy from the system."""
        before, self._seeding = len(self._entropy), frame

        def ended(_: object) -> None:
            self._seeding = None
            then(len(self._entropy) > before)

        return ended

    def _making_call(self, frame: FrameType, parents: list[Any]) -> Ending:
        """The result may never get a name, but it is among the collector's youngest objects."""
        self._collects |= gc.isenabled()
        gc.disable()
        older = _young_generators()

        def made(_: bool) -> None:
            new = {key: x for key, x in _young_generators().items() if key not in older}
            self._resume_collecting()
            for bits in (x for x in new.values() if _bits(x) is x):
                seed = getattr(getattr(bits, "seed_seq", bits), "entropy", None)
                is_seeded = type(seed) is not int or seed not in self._entropy
                self._reseed(bits, all(map(self._may_draw, parents)) if parents else is_seeded)
            self.named(list(new.values()), with_attributes=False)

        return self._seeding_call(frame, made)

    def _resume_collecting(self) -> None:
        if self._collects:
            self._collects = False
            gc.enable()

    def _enter_loop(self, frame: FrameType) -> Ending:
        def leave(_: object) -> None:
            self._check(None)
            self._scopes.pop()
            self._restart()

        self._check(None)
        self._scopes.append(next(self._numbers))
        self._restart()
        return leave

    def _enter_import(self, frame: FrameType) -> Ending:
        """A module's own draws are made once, in the plain function too."""

        def leave(_: object) -> None:
            self._imports -= 1
            self._restart()

        self._check(None)
        self._imports += 1
        return leave

    def _watch(self, generator: Any) -> None:
        """A Generator's state is that of its bits, while a RandomState keeps a spare normal."""
        generator = generator if hasattr(generator, "get_state") else _bits(generator)
        if id(generator) not in self._watched:
            self._watched[id(generator)] = generator, _state(generator)
            if not self._may_draw(generator):
                self._guarded[id(generator)] = generator

    def _reseed(self, generator: Any, is_seeded: bool) -> None:
        bits = _bits(generator)
        self._seeded[id(bits)] = self._scopes[-1] if is_seeded else -1
        self._watch(bits)
        self._watch(generator)
        self._restart(bits)

    def _restart(self, bits: Any = None) -> None:
        """Take the states as they are now: those that come from `bits`, or all."""
        for key, (generator, _) in self._watched.items():
            if bits is None or _bits(generator) is bits:
                self._watched[key] = generator, _state(generator)
                self._guarded.pop(key, None)
                if not self._may_draw(generator):
                    self._guarded[key] = generator

    def _may_draw(self, generator: Any) -> bool:
        return self._seeded.get(id(_bits(generator))) == self._scopes[-1]

    def _check(self, frame: FrameType | None) -> None:
        for key, generator in () if self._imports or self.refusal else self._guarded.items():
            if not self._may_draw(generator) and _state(generator) != self._watched[key][1]:
                is_seeded_outside = self._seeded.get(id(_bits(generator))) in self._scopes
                self._refuse(_IN_LOOP if is_seeded_outside else _UNSEEDED, frame)

    def _refuse(self, text: str, frame: FrameType | None) -> None:
        """The line is the user's own, even if an installed library drew for it."""
        frames = []
        while frame and frame is not self._outermost:
            frames += [frame] * self.steps_through(frame)
            frame = frame.f_back
        lines = [f"{x.f_code.co_filename}:{x.f_lineno}" for x in frames]
        own = [line for line in lines if f"{os.sep}site-packages{os.sep}" not in line]
        self.refusal = self.refusal or text.format(at=[*own, *lines, "it"][0])


@cache
def _is_exempt(module: str, file: str = "") -> bool:
    """The standard library's draws, as for a temporary file's name, are its own affair."""
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package != "statistics"
    is_namesake = bool(file) and not file.startswith(os.path.dirname(random.__file__))
    return (is_standard and not is_namesake) or package in ("numpy", "opkiln")


def _caller_of(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_globals.get("__name__") in ("random", "secrets"):
        frame = frame.f_back
    return frame


def _numpy_global() -> Any:
    return vars(np.random.mtrand)["_rand"]


def _numpy_types() -> tuple[type, ...]:
    """None can exist before `numpy.random` is imported, which takes too long to do for nothing."""
    names = vars(sys.modules.get("numpy.random", sys))
    return tuple(filter(None, map(names.get, _NUMPY_TYPES)))


def _is_generator(x: Any) -> bool:
    kind = type(x)
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    return issubclass(kind, _numpy_types())


def _young_generators() -> dict[int, Any]:
    kinds = _numpy_types()
    return {id(x): x for x in gc.get_objects(0) if issubclass(type(x), kinds)}


def _makes_generators(x: Any) -> bool:
    if issubclass(type(x), type):
        return issubclass(x, _numpy_types())
    return x is np.random.default_rng


def _generators_in(value: Any, with_attributes: bool) -> Iterator[Any]:
    """Those that whoever holds `value` can draw from without naming them."""
    found = [value]
    for x in found:
        kind = type(x)
        if kind in _PLAIN:
            continue
        if kind in (MethodType, BuiltinMethodType):
            yield from filter(_is_generator, [x.__self__])
        elif _is_generator(x):
            yield x
        elif x is random:
            yield vars(random)["_inst"]
        elif _draws_globally(x):
            yield _numpy_global()
        else:
            found += islice(_parts(x, with_attributes or x is not value), _MOST_PARTS - len(found))


def _draws_globally(x: Any) -> bool:
    """`np.random`, or one of its two functions that are not methods of the global generator."""
    module = sys.modules.get("numpy.random")
    return bool(module) and any(
        x is y for y in (module, *map(vars(module).get, ("ranf", "sample")))
    )


def _parts(x: Any, with_attributes: bool) -> Iterable[Any]:
    kind = type(x)
    if kind is partial:
        return [x.func, *x.args, *x.keywords.values()]
    if issubclass(kind, dict):
        return dict.values(x)
    if kind in (list, tuple, deque):
        return list(islice(x, _MOST_PARTS))
    is_record = kind is SimpleNamespace or not _is_exempt(str(kind.__module__))
    # The collector knows of slots too, and runs none of the object's code.
    return gc.get_referents(x) if with_attributes and is_record else ()


def _bits(generator: Any) -> Any:
    """Several of NumPy's generators may draw from one source of bits."""
    return getattr(generator, "_bit_generator", generator)


def _state(generator: Any) -> object:
    def comparable(x: Any) -> object:
        if isinstance(x, dict):
            return [comparable(value) for value in x.values()]
        return x.tobytes() if isinstance(x, np.ndarray) else x

    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    is_legacy = hasattr(generator, "get_state")
    return comparable(generator.get_state(legacy=False) if is_legacy else generator.state)
