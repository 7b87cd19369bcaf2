"""Black-Scholes prices of European calls, and the volatility that a price implies."""

import math

import numpy as np

import opkiln.pytensor as pt


def normal_cdf(x):
    return (1 + pt.erf(x / math.sqrt(2))) / 2


def price_and_vega(spot, strike, years, volatility, rate):
    spread = volatility * pt.sqrt(years)
    d1 = (pt.log(spot / strike) + rate * years) / spread + spread / 2
    price = spot * normal_cdf(d1) - strike * pt.exp(-rate * years) * normal_cdf(d1 - spread)
    return price, spot * pt.sqrt(years / math.tau) * pt.exp(-d1 * d1 / 2)


@pt.op("f64[n], f64[n], f64[n], f64[n], f64")
def call_price(spot, strike, years, volatility, rate):
    return price_and_vega(spot, strike, years, volatility, rate)[0]


@pt.op("f64[n], f64[n], f64[n], f64[n], f64")
def implied_volatility(spot, strike, years, price, rate):
    """By Newton's method, which each option runs for as long as it needs. NaN if none fits."""

    def is_moving(state):
        _, change, steps = state
        return (abs(change) > 1e-10) & (steps < 100)

    def improve(state):
        volatility, _, steps = state
        guess, vega = price_and_vega(spot, strike, years, volatility, rate)
        change = (price - guess) / vega
        return volatility + change, change, steps + 1

    # The price is steepest in the volatility here, so the steps approach from one side.
    start = pt.sqrt(2 * abs(pt.log(spot / strike) + rate * years) / years) + 1e-8
    state = start, pt.ones_like(start), pt.zeros_like(start, dtype=pt.int64)
    volatility, change, _ = pt.while_loop(is_moving, improve, state)
    return pt.where((abs(change) <= 1e-10) & (volatility > 0), volatility, pt.nan)


if __name__ == "__main__":
    options = np.full(5, 100.0), np.linspace(80, 120, 5), np.full(5, 0.5)
    prices = call_price(*options, np.linspace(0.3, 0.2, 5), 0.03)
    print("prices:", prices.round(2))
    print("implied volatilities:", implied_volatility(*options, prices, 0.03).round(4))
