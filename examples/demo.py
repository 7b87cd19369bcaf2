"""Three ops written as NumPy-style Python, compiled by opkiln, and checked and timed against NumPy.

The first run compiles each op. Later runs find the machine code in the cache.
"""

import statistics
import time
import timeit

import numpy as np

import opkiln.pytensor as pt


# The signature gives each argument's dtype and shape. A name such as `h` is a size that may differ
# from call to call, with no recompiling.
@pt.op("u8[h, w, 3], f32[3], f32[3]")
def crop_and_normalise(image, mean, std):
    crop = image[20:-20, 20:-20].astype(pt.float32) / 255
    return pt.permute_dims((crop - mean) / std, (2, 0, 1))


# Both reductions and the arithmetic around them become one kernel. A bare `f32` is a Python number.
@pt.op("f32[n, 768], f32[768], f32[768], f64")
def layer_norm(x, scale, bias, eps):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / pt.sqrt(variance + eps) * scale + bias


# The size of a result may depend on the data, and more work may follow.
@pt.op("f32[h, w], f64")
def above_threshold(scores, threshold):
    rows, columns = pt.nonzero(scores > threshold)
    return rows, columns, scores[rows, columns]


def numpy_crop_and_normalise(image, mean, std):
    crop = image[20:-20, 20:-20].astype(np.float32) / 255
    return np.ascontiguousarray(np.permute_dims((crop - mean) / std, (2, 0, 1)))


def numpy_layer_norm(x, scale, bias, eps):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + eps) * scale + bias


def numpy_above_threshold(scores, threshold):
    rows, columns = np.nonzero(scores > threshold)
    return rows, columns, scores[rows, columns]


def compare(op, reference, *arguments):
    """Check that the two agree, then time them in turns, so that the machine's drift cancels."""
    start = time.perf_counter()
    results = op(*arguments)  # ndarrays in, ndarrays out
    first_call = time.perf_counter() - start

    expected = reference(*arguments)
    pairs = zip(results, expected, strict=True) if type(results) is tuple else [(results, expected)]
    for got, want in pairs:
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5, strict=True)

    def seconds(function):
        return timeit.timeit(lambda: function(*arguments), number=3) / 3

    turns = [(seconds(reference), seconds(op)) for _ in range(7)]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{op.__name__:20}{first_call * 1e3:9.0f} ms{theirs * 1e3:9.2f} ms{ours * 1e3:9.2f} ms"
        f"{theirs / ours:11.1f}x"
    )


def main():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    tokens = rng.standard_normal((2048, 768), np.float32)
    scale, bias = rng.standard_normal((2, 768), np.float32)
    scores = rng.random((2000, 2000), np.float32)

    print(f"{'':20}{'first call':>12}{'NumPy':>12}{'opkiln':>12}{'speed-up':>12}")
    compare(crop_and_normalise, numpy_crop_and_normalise, image, mean, std)
    compare(layer_norm, numpy_layer_norm, tokens, scale, bias, 1e-5)
    compare(above_threshold, numpy_above_threshold, scores, 0.95)
    print("Every result matches NumPy's.")


if __name__ == "__main__":
    main()
