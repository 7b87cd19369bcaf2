"""`any`, `all` and the positions of booleans, which stop at their first hit."""

import numpy as np
import pytest
from cpu_levels import CPU_ENGINES, at_level, compiled
from guarded import guarded
from plans import traced, work_at
from processes import python

import opkiln.pytensor as pt
from opkiln.pytensor.pickles import TENSORS


def searches(x):
    return (x > 0).any(-1), (x > 0).argmax(-1), (x <= 0).all(-1), (x <= 0).argmin(-1)


def test_a_hit_is_found_wherever_it_is():
    func = traced("i8[m, n]", searches)
    op = compiled([func], CPU_ENGINES).op(func.name, TENSORS)
    for n in (1, 15, 64, 65, 200, 70_000):
        for first in {0, 1, 63, 64, 16_383, 16_384, 40_000, n - 1, n}:
            x = np.zeros((2, n), np.int8)
            x[0, first::7000], x[1, first // 2 :] = 1, first < n
            for engine in CPU_ENGINES:
                with at_level(engine):
                    np.testing.assert_array_equal(op(guarded(x)), searches(x), engine)


def test_the_chunks_of_a_few_long_rows_have_lanes_along_them():
    *_, chunks, _ = work_at(pt.op("u8[n, m]")(lambda x: x.all(1)), n=3, m=300_000)
    assert "within" in str(chunks.best.vector_loops()[-1][0])


def test_a_value_that_a_search_uses_is_right_after_its_hit_too():
    op = pt.op("f64[m, n]")(lambda x: np.exp(x) * (np.exp(x) > 1).any(1, keepdims=True))
    x = np.random.default_rng(0).random((5, 1000))
    np.testing.assert_allclose(op(x), np.exp(x))


def test_no_elements():
    op = pt.op("f32[m, n]")(lambda x: (x.any(), x.all(), x[:, 1:].any(1)))
    for x in np.ones((0, 3), "f4"), np.ones((3, 0), "f4"):
        for got, wanted in zip(op(x), op.__wrapped__(x), strict=True):
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("hit", [5, 100_000])
def test_what_follows_a_hit_is_not_read(hit):
    """A page that is read for the first time faults, which the system counts."""
    code = f"""
        import mmap, resource

        pt.set_num_threads(1)
        op = pt.op("u8[n]")(lambda x: (x.any(), (x > 0).argmax()))
        memory = mmap.mmap(-1, 1 << 26, mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        x = np.frombuffer(memory, np.uint8)
        x[{hit}] = 1
        op(x[:9])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert op(x) == (True, {hit})
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(python(code)) < 1000
