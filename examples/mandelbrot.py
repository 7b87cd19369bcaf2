"""The Mandelbrot set. Each point stops on its own, all inside one kernel."""

import numpy as np

import opkiln.pytensor as pt


@pt.op("f64[w], f64[h], i32")
def mandelbrot(real, imag, limit):
    """For each point of the grid, the steps that it takes to escape, up to `limit`."""

    def is_inside(state):
        x, y, steps = state
        return (x * x + y * y <= 4) & (steps < limit)

    def step(state):
        x, y, steps = state
        return x * x - y * y + real, 2 * x * y + imag[:, None], steps + 1

    origin = pt.zeros((imag.shape[0], real.shape[0]))
    return pt.while_loop(is_inside, step, (origin, origin, origin.astype(pt.int32)))[2]


if __name__ == "__main__":
    for row in mandelbrot(np.linspace(-2, 0.6, 78), np.linspace(-1.2, 1.2, 29), 40):
        print("".join(" .:-=+*#@"[steps // 5] for steps in row))
