"""The gradients of the fuzzer's programs, against finite differences of the plain function.

A chain or a program of ordinary Python is made to compute in f64, on numbers with fractions.
"""

import random
import re
import sys
import warnings
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from chains import Chain, random_chain
from control.drafts import random_control
from control.program import Control
from exact import Unfit, loops
from modes import NUMPY
from slopes import weighted

import opkiln.pytensor as pt

_PLAIN = SimpleNamespace(**vars(NUMPY) | loops(np.asarray))
_INEXACT = ("f16", "bf16", "f32", "f64", "c64", "c128")
_STEP, _TOLERANCE, _MOST_LINES, _MOST_ELEMENTS = 1e-6, 1e-4, 3000, 5000


class Directions(tuple):
    """One for each float argument. `slopes` has the rate of change along each."""


class _Differentiated:
    shares_artifacts = False

    def _places(self):
        return tuple(n for n, (dtype, _) in enumerate(self.types.values()) if dtype == "f64")

    def function(self, xp):
        return pt.grad(weighted(super().function(xp)), self._places())

    def inputs(self, world):
        inputs, rng = super().inputs(world._replace(wild=False)), np.random.default_rng(world.seed)
        for name in (name for name, (dtype, _) in self.types.items() if dtype == "f64"):
            inputs[name] = np.asarray(inputs[name] / 3 + rng.uniform(0.01, 0.3, inputs[name].shape))
        return inputs

    def expected(self, world):
        """It is `Unfit` unless the plain function runs, and is smooth there."""
        loss, rng = weighted(super().function(_PLAIN), np), np.random.default_rng(world.seed)
        given = [*self.inputs(world).values()]
        if sum(map(np.size, given)) > _MOST_ELEMENTS:
            raise Unfit

        def moved(n, change):
            copies = [x.copy() if isinstance(x, np.ndarray) else x for x in given]
            copies[n] += change
            with _briefly():
                return loss(*copies)

        wanted = Directions(rng.standard_normal(given[n].shape) for n in self._places())
        wanted.slopes = []
        for n, direction in zip(self._places(), wanted, strict=True):
            rates = np.diff([moved(n, k * _STEP * direction) for k in range(-2, 3)]) / _STEP
            if not np.ptp(rates) < _TOLERANCE * (1 + abs(rates).min()):
                raise Unfit
            wanted.slopes.append(rates[1:3].mean())
        return wanted

    def suits(self, engine, world):
        return not engine.endswith("eager")

    def compare(self, got, wanted, what):
        if isinstance(got, Exception):
            raise AssertionError(f"{what} raised {got!r}") from got
        for gradient, direction, slope in zip(got, wanted, wanted.slopes, strict=False):
            assert (gradient.dtype, gradient.shape) == (np.float64, direction.shape), what
            ours = (gradient * direction).sum()
            assert abs(ours - slope) <= _TOLERANCE * (1 + abs(slope)), f"{what}: {ours}, {slope}"

    def excuse(self, engine, world, got):
        if isinstance(got, TypeError) and "a list that it resizes" in str(got):
            return "a gradient needs much of a list"
        return None


class ChainGradient(_Differentiated, Chain):
    pass


class ControlGradient(_Differentiated, Control):
    pass


@contextmanager
def _briefly():
    """With fractions, a program may fail, or never end. A NaN anywhere could reach a gradient."""
    lines = iter(range(_MOST_LINES))

    def count(frame, event, _):
        if next(lines, None) is None:
            raise Unfit
        return count

    previous = sys.gettrace()
    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith("<") else None)
    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="raise", under="ignore"):
            yield
    except Exception as error:
        raise Unfit from error
    finally:
        sys.settrace(previous)


def random_gradient(seed):
    """The first draft with a slope that is not zero."""
    rng = random.Random(f"gradient {seed}")
    draw, family = (random_chain, ChainGradient) if seed % 2 else (random_control, ControlGradient)
    while True:
        draft = draw(rng.randrange(2**32))
        types = {x: ("f64" if t in _INEXACT else t, s) for x, (t, s) in draft.types.items()}
        lines, results = ([*map(_in_f64, texts)] for texts in (draft.lines, draft.results))
        program, slopes = family(types, lines, results, []), {}
        for n, world in enumerate(draft.worlds):
            with suppress(Unfit):
                slopes[n] = program.expected(world).slopes
        if any(map(any, slopes.values())):
            return replace(program, worlds=[draft.worlds[n] for n in slopes])


def _in_f64(text):
    return re.sub(r"\b(b?float16|float32|complex64|complex128)\b", "float64", text)
