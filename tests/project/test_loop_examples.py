"""The examples with loops compute what NumPy and SciPy do."""

import re
import runpy

import numpy as np
import pytest
from folders import ROOT
from scipy import signal, stats

EXAMPLES = ROOT / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(("name", "axis"), [("filter_columns", 0), ("filter_rows", 1)])
def test_the_iir_filter(name, axis):
    iir, x = example("iir"), np.random.default_rng(0).standard_normal((301, 77), np.float32)
    np.testing.assert_allclose(iir["LOW_PASS"], signal.butter(2, 0.2), rtol=1e-6)
    wanted = signal.lfilter(*iir["LOW_PASS"], x, axis)
    np.testing.assert_allclose(iir[name](*iir["LOW_PASS"], x), wanted, atol=2e-6, strict=True)


def test_mandelbrot():
    real, imag = np.linspace(-2.1, 0.6, 101), np.linspace(-1.2, 1.2, 50)
    c, wanted = real + 1j * imag[:, None], np.zeros((50, 101), np.int32)
    z = np.zeros_like(c)
    for _ in range(30):
        inside = abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        wanted += inside
    got = example("mandelbrot")["mandelbrot"](real, imag, 30)
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_black_scholes():
    ops, rng, rate = example("black_scholes"), np.random.default_rng(0), 0.03
    spot, strike, years, volatility = rng.uniform(
        [90, 80, 0.3, 0.15], [110, 120, 3, 0.9], (999, 4)
    ).T
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + rate * years) / spread + spread / 2
    price = spot * stats.norm.cdf(d1) - strike * np.exp(-rate * years) * stats.norm.cdf(d1 - spread)
    np.testing.assert_allclose(
        ops["call_price"](spot, strike, years, volatility, rate), price, 1e-10
    )
    price[:2], volatility[:2] = (-1, 200), np.nan  # No volatility gives these.
    implied = ops["implied_volatility"](spot, strike, years, price, rate)
    np.testing.assert_allclose(implied, volatility, rtol=1e-9)


def test_the_manual():
    page = (EXAMPLES.parent / "docs/loops.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert "ends" in names
