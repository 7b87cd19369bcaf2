"""Refuses a random draw during tracing, which would be the same constant at every call.

A generator that the op itself has seeded gives the plain function the same numbers each time too,
so it is allowed. A draw shows as a change in the state of a generator that this thread's code has
named. One that is made during the trace is seeded, unless it comes from the system's entropy or
from a generator that is not. Nothing of NumPy's or of `random`'s is patched.
"""

from __future__ import annotations

import gc
import os
import random
import sys
from abc import ABCMeta
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from types import BuiltinMethodType, FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..loop_functions import loop_body
from .generators import (
    GeneratorSearch,
    bits_of,
    is_exempt,
    is_generator,
    is_numpy,
    numpy_global,
    state_of,
    young_sources,
)
from .observing import Observer, OnReturn
from .purity import cannot_draw, read_by

_GETTERS = ("get_state", "getstate")
_SETTERS = ("set_state", "setstate", "state=")
#: How many states are compared after calls, which serves only to tell the line of a draw.
_MAX_COMPARISONS = 10_000
#: The scope of a generator that the op has not seeded.
_UNSEEDED_SCOPE = -1
_PLAIN = (float, int, bool, str, type(None))
_INSTANCE_CHECK = ABCMeta.__instancecheck__.__code__
_LOOP_BODY = loop_body.__code__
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
        draws.loaded(function, with_attributes=False)
        gc.callbacks.append(draws.note_new_sources)
        try:
            with draws.observing():
                result = run(*arguments)
        finally:
            gc.callbacks.remove(draws.note_new_sources)
        draws.check()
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
        #: What the system has given as seeds, and the states that the op has read while guarded.
        self._entropy: set[int] = set()
        self._saved: set[object] = set()
        #: NumPy's sources of bits that the collector has seen young, with the scope that made each.
        self._created = {id(x): (x, _UNSEEDED_SCOPE) for x in young_sources()}
        #: The newest, which may be another thread's, and those that this one makes or copies.
        self._recent: deque[Any] = deque()
        self._unclassified: list[tuple[Any, bool]] = []
        #: The generators that were last loaded or made.
        self._latest: list[Any] = []
        self._search = GeneratorSearch()
        self._comparisons = self._imports = 0
        # Compiled code names nothing. With no other thread, a draw can only be ours all the same.
        if "numpy.random" in sys.modules and len(sys._current_frames()) == 1:
            self._watch(numpy_global())

    def note_new_sources(self, phase: str = "start", _: object = None) -> None:
        """The collector calls this before it ages its youngest objects."""
        for x in young_sources() if phase == "start" and "numpy.random" in sys.modules else ():
            if id(x) not in self._created:
                self._created[id(x)] = x, _UNSEEDED_SCOPE if self._imports else self._scopes[-1]
                self._recent.append(x)

    def check(self, frame: FrameType | None = None, only: Any = None) -> None:
        self._classify_new()
        for key, generator in () if self._imports or self.refusal else self._guarded.items():
            is_asked = only is None or bits_of(generator) is bits_of(only)
            if is_asked and state_of(generator) != self._watched[key][1]:
                is_seeded_outside = self._seeded.get(id(bits_of(generator))) in self._scopes
                self._refuse(_IN_LOOP if is_seeded_outside else _UNSEEDED, frame)

    def single_steps(self, frame: FrameType) -> bool:
        module, file = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")
        return not (is_exempt(str(module), str(file or "")) or self._imports)

    def may_detach(self, names: set[str], reach: list[Any]) -> bool:
        """A later draw shows in the end, but not its line. An import brings new names."""
        found = self._search.generators_in(reach, with_attributes=True)
        for generator in found:
            self._watch(generator)
        is_safe = all(map(self._may_draw, found)) or self._comparisons > _MAX_COMPARISONS
        return is_safe and names.isdisjoint(("import", "seed", "jumped", *_GETTERS, *_SETTERS))

    def attribute(self, value: Any, name: str) -> Any:
        if not is_generator(value):
            return super().attribute(value, name)
        self.loaded(value, with_attributes=False)
        if name == "state":
            self._save([value])
        return getattr(value, name, None)

    def loaded(self, value: Any, with_attributes: bool) -> bool:
        if type(value) in _PLAIN:
            return False
        self._classify_new()
        found, before = self._search.generators_in(value, with_attributes), len(self._watched)
        if any(id(x) not in self._watched and is_numpy(x, "SeedSequence") for x in found):
            self.note_new_sources()
        for generator in found:
            self._watch(generator)
        self._latest = found or self._latest
        return len(self._watched) > before

    def entered(self, frame: FrameType) -> OnReturn | None:
        code = frame.f_code
        if code is _LOOP_BODY:
            return self._enter_loop()
        if code.co_name == "_find_and_load":
            return self._enter_import()
        if self._imports:
            return None
        if code is _INSTANCE_CHECK and frame.f_locals["cls"].__name__ == "ISeedSequence":
            self._enter_constructor(frame)
        elif code.co_qualname == "ThreadPoolExecutor.submit":
            self._enter_task(frame.f_locals["fn"])
        elif code in _ENTROPY and self._unfinished("entropy"):
            return self._entropy.add
        elif code is _SEED or code in _ENTROPY:
            return self._enter_random(frame)
        return None

    def calling(self, callee: Any, method: str | None, frame: FrameType) -> OnReturn | None:
        self._classify_new()
        while type(callee) is partial:
            callee = callee.func
        owner = callee.__self__ if type(callee) in (MethodType, BuiltinMethodType) else None
        name = callee.__name__ if is_generator(owner) else None
        if method == "state=" and is_generator(callee):
            owner, name = callee, method
        elif "numpy.random" in sys.modules and callee is np.random.seed:
            owner, name = numpy_global(), "seed"
        if name in _SETTERS or (name == "seed" and not isinstance(owner, random.Random)):
            return self._setting_call(owner, is_seed=name == "seed")
        if name in _GETTERS or method in _GETTERS:
            self._save([owner] if name else list(self._guarded.values()))
        if method == "jumped" and self._latest:
            return partial(self._jumped, all(map(self._may_draw, self._latest)))
        if not self._guarded or self._comparisons > _MAX_COMPARISONS:
            return None
        self._comparisons += len(self._guarded)
        return lambda _: self.check(frame)

    def _setting_call(self, generator: Any, is_seed: bool) -> OnReturn:
        """A state is as good as a seed, unless it is one that the op has saved and now restores."""
        before = len(self._entropy)
        self.check(only=generator)

        def ended(_: object) -> None:
            is_restored = not is_seed and state_of(bits_of(generator)) in self._saved
            self._reseed(generator, len(self._entropy) == before and not is_restored)

        return ended

    def _save(self, generators: list[Any]) -> None:
        self._saved.update(state_of(bits_of(x)) for x in generators if not self._may_draw(x))

    def _jumped(self, is_seeded: bool, _: object) -> None:
        while self._unclassified:
            self._reseed(self._unclassified.pop()[0], is_seeded)

    def _unfinished(self, field: str) -> list[Any]:
        """Of the sources made since the last look, those with a `field` that is yet to be set."""
        self.note_new_sources()
        recent = [self._recent.popleft() for _ in range(len(self._recent))]
        return [x for x in recent if getattr(x, field, 0) is None]

    def _enter_constructor(self, frame: FrameType) -> None:
        """However it is called, a BitGenerator first asks whether its seed is an ISeedSequence."""
        maker = frame.f_back and frame.f_back.f_globals.get("__name__")
        is_copy = maker == "numpy.random._pickle"
        self._unclassified += [(x, is_copy) for x in self._unfinished("seed_seq")]
        self.resume(frame)

    def _classify_new(self) -> None:
        """One with no seed sequence got a key or a legacy seed, or failed and has no state."""
        unclassified, self._unclassified = self._unclassified, []
        for bits, is_copy in unclassified:
            has_state = bits.seed_seq is not None or is_numpy(bits, "MT19937")
            is_twin = is_copy and has_state
            is_seeded = self._has_seeded_twin(bits) if is_twin else self._is_fixed(bits.seed_seq)
            self._seeded[id(bits)] = self._scopes[-1] if is_seeded else _UNSEEDED_SCOPE
            self._latest = [bits]
            if has_state:
                self._watch(bits)

    def _has_seeded_twin(self, bits: Any) -> bool:
        others = (bits_of(x) for x, _ in self._watched.values() if self._may_draw(x))
        return state_of(bits) in map(state_of, others)

    def _is_fixed(self, sequence: Any) -> bool:
        entropy = getattr(sequence, "entropy", None)
        return type(entropy) is not int or entropy not in self._entropy

    def _enter_random(self, frame: FrameType) -> OnReturn | None:
        caller = _caller_of(frame)
        if not caller or not self.single_steps(caller):
            return None
        if frame.f_code is not _SEED:
            self._refuse(_UNSEEDED, caller)
            return None
        generator, seed = frame.f_locals["self"], frame.f_locals["a"]
        if id(generator) in self._guarded:
            self.check(only=generator)
        return lambda _: self._reseed(generator, seed is not None)

    def _enter_task(self, task: Any) -> None:
        """Another thread is not watched, but what we ask it to run may draw for us."""
        self.loaded([task, *(read_by(task) if type(task) is FunctionType else ())], True)

    def _enter_loop(self) -> OnReturn:
        def leave(_: object) -> None:
            self._checkpoint()
            self._scopes.pop()
            self._snapshot_all()

        self._checkpoint()
        self._scopes.append(next(self._numbers))
        self._snapshot_all()
        return leave

    def _enter_import(self) -> OnReturn:
        """A module's own draws are made once, in the plain function too."""

        def leave(_: object) -> None:
            self.note_new_sources()
            self._imports -= 1
            if not self._imports:
                self._snapshot_all()

        self._checkpoint()
        self._imports += 1
        return leave

    def _checkpoint(self) -> None:
        self.note_new_sources()
        self.check()

    def _watch(self, generator: Any) -> None:
        """A Generator's state is that of its bits, while a RandomState keeps a spare normal."""
        generator = generator if hasattr(generator, "get_state") else bits_of(generator)
        key = id(generator)
        if key in self._watched:
            return
        if (
            is_numpy(generator, "SeedSequence")
            and key in self._created
            and self._is_fixed(generator)
        ):
            self._seeded[key] = self._created[key][1]
        self._snapshot(generator)
        if is_numpy(sequence := getattr(bits_of(generator), "seed_seq", None), "SeedSequence"):
            if key in self._seeded and id(sequence) not in self._created:
                self.note_new_sources()
            self._watch(sequence)

    def _snapshot(self, generator: Any) -> None:
        key, is_free = id(generator), self._may_draw(generator)
        self._watched[key] = generator, None if is_free else state_of(generator)
        self._guarded.pop(key, None)
        if not is_free:
            self._guarded[key] = generator

    def _reseed(self, generator: Any, is_seeded: bool) -> None:
        if not is_generator(generator):
            return
        bits = bits_of(generator)
        self._seeded[id(bits)] = self._scopes[-1] if is_seeded else _UNSEEDED_SCOPE
        if not isinstance(bits, random.Random):
            self._snapshot_all(bits)
        self._snapshot(bits)
        self._watch(generator)

    def _snapshot_all(self, bits: Any = None) -> None:
        """With `bits`, only of those that draw from it."""
        for generator, _ in self._watched.values():
            if bits is None or bits_of(generator) is bits:
                self._snapshot(generator)

    def _may_draw(self, generator: Any) -> bool:
        return self._seeded.get(id(bits_of(generator))) == self._scopes[-1]

    def _refuse(self, text: str, frame: FrameType | None) -> None:
        """The line is the user's own, even if an installed library drew for it."""
        frames = []
        while frame and frame is not self._outermost:
            frames += [frame] * self.single_steps(frame)
            frame = frame.f_back
        lines = [f"{x.f_code.co_filename}:{x.f_lineno}" for x in frames]
        own = [line for line in lines if f"{os.sep}site-packages{os.sep}" not in line]
        self.refusal = self.refusal or text.format(at=[*own, *lines, "it"][0])


def _caller_of(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_globals.get("__name__") in ("random", "secrets"):
        frame = frame.f_back
    return frame
