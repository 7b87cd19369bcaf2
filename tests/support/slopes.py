"""Checks gradients against finite differences of the forward function, which other tests check."""

import numpy as np
from control_flow import interpreted
from modes import signature_of

import opkiln.pytensor as pt


def weighted(function, xp=pt):
    """A number that depends on each float of the results in its own way, and not linearly."""

    def loss(*arguments):
        results, total = function(*arguments), xp.zeros(())[()]
        for n, y in enumerate(results if isinstance(results, tuple | list) else [results]):
            if (y := xp.reshape(xp.asarray(y), -1)).dtype.kind == "f":
                total = total + xp.sin(y * 0.25 + xp.arange(y.size) + n).sum()
        return total

    return loss


def float_places(arguments):
    return tuple(n for n, x in enumerate(arguments) if np.asarray(x).dtype.kind == "f")


def gradient_of(function, arguments):
    """Of the weighted results, with respect to every float argument."""
    return pt.grad(weighted(function), float_places(arguments))


def assert_slopes(loss, gradients, arguments, what="", step=1e-6, tolerance=2e-6):
    """Each gradient predicts the change of `loss` along a random direction of its argument."""
    rng = np.random.default_rng(0)
    for n, gradient in zip(float_places(arguments), gradients, strict=True):
        x = np.asarray(arguments[n])
        assert (gradient.dtype, gradient.shape) == (x.dtype, x.shape), what
        direction = rng.standard_normal(x.shape)
        moved = (np.asarray(x + sign * step * direction) for sign in (1, -1))
        high, low = (loss(*map(np.copy, (*arguments[:n], y, *arguments[n + 1 :]))) for y in moved)
        wanted, terms = (high - low) / (2 * step), gradient * direction
        limit = tolerance * (1 + abs(terms).sum())
        assert abs(terms.sum() - wanted) <= limit, f"{what}, argument {n}: {terms.sum()}, {wanted}"


def check(function, *arguments, symbolic=True, what=""):
    """In the IR interpreter. Gives the gradients."""
    signature = signature_of(arguments, symbolic)
    gradients = interpreted(signature, gradient_of(function, arguments))(*arguments)
    assert_slopes(interpreted(signature, weighted(function)), gradients, arguments, what)
    return gradients
