"""`bitcast` against NumPy's `view`."""

import numpy as np
import pytest
from modes import assert_same
from plans import fused, kernels, traced

import opkiln.pytensor as pt
from opkiln.ir import dtypes
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir

#: The dtypes of each size, after the unsigned one.
ALIKE = {"u8": "i8", "u16": "i16 f16 bf16", "u32": "i32 f32", "u64": "i64 f64 c64"}


@pytest.mark.parametrize("word", ALIKE)
def test_every_bit_survives_even_in_a_nan(mode, word):
    others, word = list(map(dtypes.parse, ALIKE[word].split())), dtypes.parse(word)
    x = np.random.default_rng(0).integers(0, 256, (5, 37 * word.itemsize), np.uint8).view(word)
    x[0, :3] = np.iinfo(word).max, 0, 1 << 8 * word.itemsize - 1
    got = mode.run(lambda x: tuple(pt.bitcast(x.T, dtype) for dtype in others), x)
    assert [(y.dtype, y.tobytes()) for y in got] == [(dtype, x.T.tobytes()) for dtype in others]
    assert_same(
        mode.run(lambda *ys: tuple(pt.bitcast(y, word) for y in ys), *got), (x.T,) * len(got)
    )


def magic(x):
    return pt.bitcast(0x5F3759DF - (pt.bitcast(x, pt.int32) >> 1), pt.float32)


def test_it_fuses_and_is_in_version_3_of_the_text(mode):
    x, func = np.float32([0.25, 1, 2, 1e10]), traced("f32[n]", magic)
    wanted = (0x5F3759DF - (x.view("i4") >> 1)).view("f4")
    assert_same(mode.run(magic, x), wanted)
    text = print_ir([func])
    assert "version = 3" in text
    assert_same(interpret(*parse_ir(text), x), (wanted,))
    assert len(kernels(fused(func))) == 1


def test_the_result_is_a_copy(mode):
    def function(x):
        y = x + 0
        bits = pt.bitcast(y, pt.int32)
        bits[0] = 0
        return y, bits, pt.bitcast(pt.astype(x, pt.complex128), pt.complex128)

    x = np.float32([1, 2])
    assert_same(mode.run(function, x), (x, np.int32([0, 0x40000000]), x.astype("c16")))


@pytest.mark.parametrize(("source", "target"), [("f32", "i64"), ("u8", "bool"), ("bool", "i8")])
def test_other_sizes_and_bools_are_refused(mode, source, target):
    with pytest.raises(TypeError, match=f"one size, other than bool; got {source} and {target}"):
        mode.run(lambda x: pt.bitcast(x, dtypes.parse(target)), np.ones(3, dtypes.parse(source)))


def test_a_constant_nan_keeps_its_bits(mode):
    bits = np.uint32([0x7FC00000, 0x7FC00002, 0xFFC00003])
    nans = [np.asarray(x) for x in bits.view("f4")]
    got = mode.run(
        lambda x: tuple(pt.bitcast(nan, pt.uint32) + x for nan in nans), np.zeros(2, "u4")
    )
    assert [y[0] for y in got] == list(bits)
