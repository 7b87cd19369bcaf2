"""A digest tells different data apart, and lets a computed table be rounded otherwise."""

import numpy as np
import pytest

from opkiln.aot.provenance import digests


@pytest.mark.parametrize("size", [64, 4096, 65_536, 300_001])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_table_may_be_rounded_otherwise_but_not_edited(dtype, size):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    table = np.sin(np.arange(size, dtype=dtype))
    rounded = table + rng.uniform(-100, 100, size).astype(dtype) * eps

    def matches(x, index=(), by=0):
        x = x.copy()
        x[index] += by
        return digests.alike(digests.of_array(table), digests.of_array(x))

    assert matches(rounded)
    for index in (0, size // 2, -1):
        assert not matches(table, index, 32 * eps)
        assert not matches(rounded, index, 20_000 * eps)
        assert not matches(rounded, index, np.nan)
    assert not matches(table[::-1])
    assert not matches(table * 1.01)


@pytest.mark.parametrize("size", [1000, 65_536])
def test_a_table_s_small_elements_count(size):
    table = np.exp(-np.linspace(0, 80, size))
    clipped = np.where(table < 1e-20, 0, table)
    assert not digests.alike(digests.of_array(table), digests.of_array(clipped))


def test_different_data_has_different_digests():
    big = np.arange(100_000.0)
    data = [0, 0.0, -0.0, False, 0j, "0", b"0", None, (0,), [0], {0}, {0: 0}, ((0,), 1), ((0, 1),)]
    data += [10**5000, np.nan, np.inf, {"a": 1, "b": 2}, {"b": 2, "a": 1}, range(2), slice(2)]
    arrays = [np.zeros(2), np.zeros(2, "i8"), np.zeros((2, 1)), np.zeros(2, ">f8"), np.zeros(0)]
    arrays += [big, np.where(big == 777, 0, big), np.broadcast_to(big, (1 << 30, big.size))]
    texts = [digests.of_data(x) for x in data] + list(map(digests.of_array, arrays))
    assert [[digests.alike(a, b) for b in texts] for a in texts] == np.eye(len(texts)).tolist()
