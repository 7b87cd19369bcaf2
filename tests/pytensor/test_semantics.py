"""The contract: the five behaviours that come first, and the rules that follow them."""

import gc
import weakref

import numpy as np
import pytest
from modes import assert_same, extremes, values

import opkiln.pytensor as pt
from opkiln.ir.parser import parse_ir
from opkiln.ir.verifier import verify

EMPTY_TARGET = "the target shape for expand cannot be empty"


def test_a_list_that_holds_slices_indexes_as_a_tuple(mode):
    x = values("u8", 1, 64, 72, 72, 37)
    crop = [slice(None), slice(None), slice(20, -20), slice(20, -20), slice(None, -20)]
    keys = [crop, [0, None, 3], [..., 2], [slice(1), [2, 0]]]
    got = mode.run(lambda x: [x[key] for key in keys], x)
    assert got[0].shape == (1, 64, 32, 32, 17)
    assert_same(got, tuple(x[tuple(key)] for key in keys))


def test_a_list_of_integers_or_booleans_stays_an_array_index(mode):
    mode.check(["x[[2, 0]]", "x[[True, False, True]]", "x[[]]"], x=values("f32", 3, 4))


@pytest.mark.parametrize("shape", [[], (), np.zeros(0, np.int64)], ids=repr)
@pytest.mark.parametrize("sizes", [(), (3,)], ids=repr)
def test_expand_rejects_an_empty_target_shape(mode, shape, sizes):
    with pytest.raises(ValueError, match=EMPTY_TARGET):
        mode.run(lambda x: pt.expand(x, shape), values("f32", *sizes))


def test_expand_rejects_an_empty_tensor_of_sizes(mode):
    with pytest.raises(ValueError, match=EMPTY_TARGET):
        mode.run(pt.expand, values("f32", 1), values("i64", 0), signature="f32[1], i64[0]")


def test_the_verifier_rejects_an_empty_target_shape():
    text = pt.op("f32[]")(lambda x: pt.expand(x, [7])).ir()
    assert "shape = [7]" in text
    with pytest.raises(ValueError, match=EMPTY_TARGET):
        verify(*parse_ir(text.replace("shape = [7]", "shape = []")))


def test_expand_keeps_a_size_for_minus_one_and_takes_one_to_zero(mode):
    shapes = ["(-1, 4)", "(2, -1, -1)", "(3, 0)", "(1, 1, 3, 1)", "(4, 4)", "(-2, 1)", "(-1, 3, 1)"]
    expressions = [f"xp.expand(x, {shape})" for shape in shapes]
    mode.check([*expressions, "xp.broadcast_to(x.sum(), ())"], x=values("f32", 3, 1))


def test_a_slice_that_covers_its_axis_disappears():
    assert "opkiln.slice" not in pt.op("f32[4, 3, 2]")(lambda x: x[:10]).ir()
    assert "opkiln.slice" not in pt.op("f32[n, 3, 2]")(lambda x: x[0:, -3:][::-1][::-1]).ir()


def test_a_slice_of_a_symbolic_axis_stays_and_clamps():
    head = pt.op("f32[n, 3, 2]")(lambda x: x[:10])
    assert "opkiln.slice" in head.ir()
    for n in (0, 1, 4, 10, 11):
        assert_same(head(x := values("f32", n, 3, 2)), x[:10])


def test_an_eager_slice_is_a_view():
    x = values("f32", 4, 3, 2)
    for key in np.s_[:10, 1:, ::-2]:
        assert np.asarray(pt.asarray(x)[key]).__array_interface__ == x[key].__array_interface__


def test_every_op_takes_an_empty_slice(mode):
    forms = ["{}", "{}.sum(axis=-1)", "{}.sum(0)", "{}.prod()", "{}.mean(0)", "{}.max(1)"]
    forms += ["{}.max(0)", "{}.argmin()", "xp.exp({})", "{}.reshape(3, 0)", "{} @ x[0].T"]
    forms += ["xp.concat([{}, x])", "xp.nonzero({})", "{}[:, [1]]", "{}[0]", "xp.softmax({})"]
    mode.check([form.format("x[0:0]") for form in forms], x=values("f32", 2, 3, 4))


def test_an_empty_slice_lets_go_of_its_parent(mode):
    x = np.ones((100, 3), np.float32)
    empty, parent = mode.run(lambda x: x[5:5], x), weakref.ref(x)
    del x
    gc.collect()
    assert parent() is None
    assert empty.shape == (0, 3)


@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 0, 3), (2, 3, 2, 9)], ids=str)
def test_nonzero_gives_one_vector_for_each_axis(mode, shape):
    forms = ["xp.nonzero({})", "xp.nonzero({}, as_tuple=False)", "xp.nonzero({})[0][1:] * 2"]
    mode.check([f.format(x) for f in forms for x in ("x", "x > 99")], x=values("f32", *shape))


def test_a_symbolic_size_broadcasts_only_where_it_is_at_most_one():
    centred, add = pt.op("f32[n]")(lambda x: x - x[:1]), pt.op("f32[n], f32[m]")(pt.add)
    for n in (0, 1, 5):
        assert_same(centred(x := values("f32", n)), x - x[:1])
        assert_same(add(x, x), x + x)
    with pytest.raises(ValueError, match=r"add: shapes \(5,\) and \(1,\) cannot be broadcast"):
        add(values("f32", 5), values("f32", 1))


def test_a_size_acts_as_a_python_int(mode):
    mode.check(["x / x.shape[0]", "x * x.shape[0] ** -0.5", "x + x.size"], x=values("f32", 16))


def test_checks_survive_fusion_and_dead_code_removal(mode):
    unused = ["x[[0, 9]]", "x[3]", "x[i]", "x + i", "x.reshape(2)", "x[:0].max()", "i ** -abs(i)"]
    expressions = ["x[[0, 9]][:1]", "x[i][:0]", *(f"({e}, x)[1]" for e in unused)]
    mode.check(expressions, x=values("f32", 3), i=np.array([1, 3]))


def test_results_are_fresh_and_arguments_unchanged(compiled_mode):
    x, constant = values("f32", 4, 5), values("f32", 3)
    run = compiled_mode.prepare(lambda x: (x, x, x.T, x[1:], y := x + 1, y, constant), x)
    results = [*run(x), *run(x)]
    for n, result in enumerate(results):
        assert result.flags.c_contiguous
        assert not any(np.shares_memory(result, y) for y in [x, constant, *results[:n]])
        result[...] = 99
    assert_same((x, run(x)[-1]), (values("f32", 4, 5), values("f32", 3)))


@pytest.mark.parametrize("shift", [0, 1, 50])
def test_out_may_overlap_an_argument(shift):
    mirror, memory = pt.op("f32[n]")(lambda x: x + 2 * x[::-1]), values("f32", 200)
    x, out = memory[:100], memory[shift : shift + 100]
    wanted = x + 2 * x[::-1]
    assert mirror(x, out=out) is out
    assert_same(out, wanted)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_ieee_rules_survive_tempting_algebra(mode, dtype):
    forms = "x + 0, x * 0, x - x, x / x, 0 - x, x == x, x / 3, (x + 1) - 1, x * 0.5 * 2, ~(x < 0)"
    mode.check([*forms.split(", "), "x + -0.0", "x * 1"], x=extremes(dtype))


def test_a_wild_cast_keeps_its_bounds_check(mode):
    def pick(x, positions):
        index = positions.astype(pt.int64)
        return x[index % 4], index % 4

    x = values("f32", 4)
    picked, index = mode.run(pick, x, extremes("f32"))
    assert_same(picked, x[index])
    mode.check("x[i.astype(xp.int64)]", x=x, i=np.array([0, 1e30]))


def test_bits_do_not_change_between_runs(mode):
    x = np.random.default_rng(0).standard_normal((700, 900), np.float32)
    run = mode.prepare(lambda x: (x.sum(), x.sum(0)), x)
    for _ in range(5):
        assert_same(run(x), run(x))
