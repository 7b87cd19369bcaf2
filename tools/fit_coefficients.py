"""Derive the constants of the vector math library, and write codegen/scalar/math/coefficients.py.

Run `python tools/fit_coefficients.py` after changing a fit. It prints each polynomial's error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import mpmath
import numpy as np

Real: TypeAlias = Any  # mpmath makes its number class at run time.

OUTPUT = Path(__file__).resolve().parent.parent / "codegen/scalar/math/coefficients.py"
HEADER = '''"""Written by tools/fit_coefficients.py: change that script, not this file.

Dictionaries are keyed by the width of the float. Polynomials start with the constant term.
"""
'''

#: Significant bits for each width.
PRECISION = {32: 24, 64: 53}
#: Bits of 2/pi after the point: enough for a 192-bit window under the largest f64.
TWO_OVER_PI_BITS = 1216

mp = mpmath.MPContext()
mp.prec = 200

#: A little over pi/4, since the quadrant comes from a rounded product.
OCTANT = mp.pi / 4 + 0.001


class Fit(NamedTuple):
    """The polynomial P that minimises the largest `|weight * (P - target)|` on an interval.

    The weight turns an error in P into the relative error of the function that uses it.
    """

    name: str
    formula: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    interval: tuple[Real, Real]
    terms: dict[int, int]


def odd_fit(name: str, function: str, limit: Real, terms: dict[int, int]) -> Fit:
    """An odd function with slope 1 at the origin, for arguments up to `limit`."""

    def ratio(z: Real) -> Real:
        return getattr(mp, function)(mp.sqrt(z)) / mp.sqrt(z)

    formula = f"{function}(x) = x + x**3 * P(x**2) for |x| <= {float(limit):.4g}"
    interval = 0, mp.mpf(limit) ** 2
    return Fit(name, formula, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), interval, terms)


def exp_fit(name: str, terms: dict[int, int]) -> Fit:
    return Fit(
        name,
        "exp(x) = 1 + x + x**2 * P(x) for |x| <= log(2) / 2",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.exp(x),
        (-mp.ln2 / 2, mp.ln2 / 2),
        terms,
    )


def log_fit(name: str, exact_terms: int, terms: dict[int, int]) -> Fit:
    """What remains of the series of 2 * atanh(s) after its first `exact_terms`."""

    def remainder(z: Real) -> Real:
        head = sum(2 * z**k / (2 * k + 1) for k in range(exact_terms))
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - head) / z**exact_terms

    head = " + ".join(["2 * s", "2/3 * s**3"][:exact_terms])
    limit = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
    return Fit(
        name,
        f"2 * atanh(s) = {head} + s**{2 * exact_terms + 1} * P(s**2) for |s| <= {float(limit):.4g}",
        remainder,
        lambda z: z**exact_terms / 2,
        (0, limit**2),
        terms,
    )


def cos_fit(name: str, terms: dict[int, int]) -> Fit:
    formula = f"cos(x) = 1 + x**2 * P(x**2) for |x| <= {float(OCTANT):.4g}"
    interval = 0, OCTANT**2
    return Fit(name, formula, lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z, interval, terms)


def erfc_fit(limit: int, terms: dict[int, int]) -> Fit:
    # The floor keeps P near its target where erf is so close to 1 that any P would do.
    floor = 100 * mp.erfc(limit)
    return Fit(
        "LOG_ERFC",
        "erf(x) = 1 - exp(P(x - 1)) for 1 <= x <= 4 (f32) or 6 (f64)",
        lambda t: mp.log(mp.erfc(t + 1)),
        lambda t: mp.erfc(t + 1) + floor,
        (0, limit - 1),
        terms,
    )


def hazard_fit(limit: float, terms: dict[int, int]) -> Fit:
    """The normal distribution's hazard rate. Centring the variable keeps the terms small."""

    def argument(u: Real) -> Real:
        return 3 * (0.5 + u) / (0.5 - u)

    def hazard(u: Real) -> Real:
        return mp.npdf(argument(u)) / mp.ncdf(-argument(u))

    return Fit(
        "NORMAL_HAZARD",
        "phi(x) / Phi(-x) = x + sqrt(2/pi) + t * P(t - 1/2) for t = x / (x + 3), until underflow",
        lambda u: (hazard(u) - argument(u) - mp.sqrt(2 / mp.pi)) / (u + 0.5),
        lambda u: (u + 0.5) / hazard(u),
        (-0.5, mp.mpf(limit) / (limit + 3) - 0.5),
        terms,
    )


FITS = [
    exp_fit("EXP", {32: 5, 64: 10}),
    log_fit("LOG", 1, {32: 3, 64: 7}),
    exp_fit("POW_F32_EXP", {64: 6}),
    log_fit("POW_F32_LOG", 1, {64: 4}),
    log_fit("POW_F64_LOG", 2, {64: 8}),
    odd_fit("SIN", "sin", OCTANT, {32: 3, 64: 6}),
    cos_fit("COS", {32: 4, 64: 7}),
    cos_fit("COS_SHORT", {32: 3, 64: 6}),
    odd_fit("ASIN", "asin", 0.5, {32: 5, 64: 12}),
    odd_fit("ATAN", "atan", 1, {32: 8, 64: 20}),
    odd_fit("SINH", "sinh", 1, {32: 3, 64: 7}),
    odd_fit("TANH", "tanh", 0.552, {32: 4, 64: 10}),
    Fit(
        "ERF",
        "erf(x) = x + x * P(x**2) for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (0, 1),
        {32: 7, 64: 12},
    ),
    erfc_fit(4, {32: 7}),
    erfc_fit(6, {64: 18}),
    hazard_fit(14.4, {32: 9}),
    hazard_fit(38.6, {64: 24}),
]


def rounded(x: Real, bits: int) -> float:
    """`x` to the nearest number with `bits` significant bits."""
    with mp.workprec(bits):
        return float(+x)


def split(x: Real, widths: Sequence[int]) -> list[float]:
    """Positive parts with the given numbers of bits, whose sum is just under `x`.

    Parts of one sign carry an infinite or negative-zero multiplier through their sum unharmed.
    """
    parts = []
    for bits in widths:
        mantissa, exponent = mp.frexp(x)
        parts.append(float(mp.ldexp(mp.floor(mp.ldexp(mantissa, bits)), exponent - bits)))
        x -= parts[-1]
    return parts


class Sample(NamedTuple):
    x: Real
    target: Real
    weight: Real

    def error(self, coefficients: Sequence[Real]) -> Real:
        total = 0
        for coefficient in reversed(coefficients):
            total = total * self.x + coefficient
        return self.weight * (total - self.target)


def remez(samples: Sequence[Sample], terms: int) -> list[Real]:
    """The minimax polynomial over `samples`, by the exchange algorithm."""
    reference = [(2 * k + 1) * len(samples) // (2 * terms + 2) for k in range(terms + 1)]
    for _ in range(50):
        coefficients = levelled([samples[i] for i in reference])
        errors = [float(sample.error(coefficients)) for sample in samples]
        level = min(abs(errors[i]) for i in reference)
        if max(map(abs, errors)) <= 1.001 * level:
            return coefficients
        reference = alternating_peaks(errors, level, terms + 1)
    raise ArithmeticError("the exchange did not converge")


def levelled(reference: Sequence[Sample]) -> list[Real]:
    """The polynomial whose errors at `reference` are equal in size and alternate in sign."""
    rows = [
        [*(sample.x**power for power in range(len(reference) - 1)), (-1) ** k / sample.weight]
        for k, sample in enumerate(reference)
    ]
    return list(mp.lu_solve(rows, [sample.target for sample in reference]))[:-1]


def alternating_peaks(errors: Sequence[float], level: float, count: int) -> list[int]:
    """The indices of `count` extremes of alternating sign, all at least as large as `level`."""
    large = (i for i, error in enumerate(errors) if abs(error) >= level)
    runs = groupby(large, key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        # Dropping an end, or two neighbours, keeps the signs alternating.
        pairs = pairwise(peaks) if len(peaks) > count + 1 else ()
        choices = [peaks[:1], peaks[-1:], *pairs]
        dropped = min(choices, key=lambda choice: max(abs(errors[i]) for i in choice))
        peaks = [i for i in peaks if i not in dropped]
    return peaks


def solve(fit: Fit, width: int) -> tuple[list[float], float]:
    """Coefficients of the given width, and their worst weighted error.

    The leading ones are rounded one at a time, and the rest refitted to absorb that rounding.
    """
    terms, (low, high) = fit.terms[width], fit.interval
    count = 16 * terms
    nodes = [low + (high - low) * mp.sinpi((k + 0.5) / (2 * count)) ** 2 for k in range(count)]
    samples = remaining = [Sample(x, fit.target(x), fit.weight(x)) for x in nodes]
    coefficients: list[float] = []
    for _ in range(2):
        leading = rounded(remez(remaining, terms - len(coefficients))[0], PRECISION[width])
        coefficients.append(leading)
        remaining = [Sample(x, (y - leading) / x, w * abs(x)) for x, y, w in remaining]
    coefficients += [rounded(c, PRECISION[width]) for c in remez(remaining, terms - 2)]
    return coefficients, float(max(abs(sample.error(coefficients)) for sample in samples))


def table(name: str, comment: str, rows: dict[int, list[float]]) -> str:
    lines = [f"#: {comment}", f"{name} = {{"]
    for width, numbers in rows.items():
        texts = [str(np.dtype(f"float{width}").type(number)) for number in numbers]
        lines += [f"    {width}: [", *(f"        {float(text)!r}," for text in texts), "    ],"]
    return "\n".join([*lines, "}\n"])


def polynomials(report: Callable[[str], None]) -> Iterator[str]:
    rows: dict[tuple[str, str], dict[int, list[float]]] = {}
    for fit in FITS:
        for width in fit.terms:
            coefficients, error = solve(fit, width)
            rows.setdefault((fit.name, fit.formula), {})[width] = coefficients
            report(f"{fit.name:12} f{width}  error 2**{np.log2(error):.1f}")
    for (name, formula), row in rows.items():
        yield table(name, formula, row)


def split_constants() -> Iterator[str]:
    short_then_full = {32: (16, 24), 64: (42, 53)}
    for name, formula, x in ("LN2", "log(2)", mp.ln2), ("LOG10_2", "log10(2)", mp.log10(2)):
        parts = {width: split(x, bits) for width, bits in short_then_full.items()}
        yield table(name, f"{formula}. The first part times any exponent is exact.", parts)
    yield table(
        "LOG_SQRT_2PI",
        "log(sqrt(2 * pi)). The first part ends at the same place as that of LN2.",
        {width: split(mp.log(2 * mp.pi) / 2, bits) for width, bits in short_then_full.items()},
    )
    yield table(
        "SQRT_2_OVER_PI",
        "sqrt(2/pi) to twice the precision.",
        {width: split(mp.sqrt(2 / mp.pi), [bits] * 2) for width, bits in PRECISION.items()},
    )
    yield table("TWO_THIRDS", "2/3 to twice the precision.", {64: split(mp.mpf(2) / 3, [53, 53])})
    yield table(
        "HALF_PI",
        "pi/2 to three times the precision.",
        {width: split(mp.pi / 2, [bits] * 3) for width, bits in PRECISION.items()},
    )
    yield table(
        "HALF_PI_SHORT",
        "pi/2. All parts but the last have exact products with integers below 2**20.",
        {64: split(mp.pi / 2, [33, 33, 33, 53])},
    )


def fixed_point_constants() -> Iterator[str]:
    yield f"#: pi/2 * 2**63\nHALF_PI_FIXED = 0x{int(mp.nint(mp.ldexp(mp.pi, 62))):X}\n"
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS)):x}"
    lines = [f'    "{digits[i : i + 80]}"' for i in range(0, len(digits), 80)]
    comment = "#: The bits of 2/pi after the point, most significant first."
    yield "\n".join([comment, "TWO_OVER_PI = bytes.fromhex(", *lines, ")\n"])


def source(report: Callable[[str], None] = lambda line: None) -> str:
    """The text of coefficients.py."""
    return "\n".join([HEADER, *polynomials(report), *split_constants(), *fixed_point_constants()])


if __name__ == "__main__":
    OUTPUT.write_text(source(print))
