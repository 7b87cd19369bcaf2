"""A second-order IIR filter over many channels, as `scipy.signal.lfilter` computes it.

Each sample needs the one before it, so NumPy cannot vectorise along time. The channels are
independent, and go across vector lanes and threads.
"""

import numpy as np

import opkiln.pytensor as pt


def biquad(b, a, x, axis):
    """Direct form II, transposed. `a[0]` is taken to be 1."""

    def step(delays, sample):
        y = b[0] * sample + delays[0]
        return (b[1] * sample + delays[1] - a[1] * y, b[2] * sample - a[2] * y), y

    at_rest = pt.zeros(x.shape[1 - axis], x.dtype)
    return pt.scan(step, (at_rest, at_rest), x, axis)[1]


@pt.op("f32[3], f32[3], f32[samples, channels]")
def filter_columns(b, a, x):
    """For interleaved channels, as a sound card gives them."""
    return biquad(b, a, x, axis=0)


@pt.op("f32[3], f32[3], f32[channels, samples]")
def filter_rows(b, a, x):
    """For a row to each channel, as SciPy expects by default."""
    return biquad(b, a, x, axis=1)


#: A Butterworth low-pass filter, with its cut-off at a tenth of the sampling rate.
LOW_PASS = np.float32([0.06745527, 0.13491055, 0.06745527]), np.float32([1, -1.1429805, 0.4128016])

if __name__ == "__main__":
    steps = np.float32([[1], [2]]) * np.ones(12, np.float32)
    print(filter_rows(*LOW_PASS, steps).round(2))
