"""Assignment, in-place operators and `scatter_add`, against NumPy."""

import inspect
import random
import tracemalloc

import numpy as np
import pytest
import statements
from control_flow import interpreted
from ir_samples import func
from modes import DTYPES, assert_same, outcome, values

import opkiln.pytensor as pt
from opkiln.aot.cli import main


def check(mode, table, **inputs):
    """Each of `table` writes to its own copy of `x`, called `y`."""
    statements.check(mode, [f"y = x.copy(); {s}; r = y" for s in table], batch=64, **inputs)


def test_basic_keys(mode):
    table = ["y[...] = 1", "y[1] = v", "y[-1, 2] = 7", "y[:, ::-2] = 3", "y[1:3, None] = v"]
    table += ["y[::2, 1:] = v[1:]", "y[3:1] = 5", "y[:, 0] = x[::-1, 1]", "y[0] = v[None, None]"]
    table += ["y[2:] = y[:-2]", "y[:-1] = y[1:]", "y[::-1] = y", "y[:, :4] = y[:, :4].T"]
    table += ["y[0, 0], y[1, 1] = y[1, 1], y[0, 0]", "y[0] = 1; y[:, 1] = 2; y[1:] = y[:-1] * 2"]
    table += ["y[0, :2] = [1, 2]", "y[0, :2] = [v[0], 2]", "y[:, 0] = y.sum(1)"]
    table += ["y[4] = 0", "y[0] = x", "y[:, 0] = v", "y[0, 0, 0] = 1", "y[0.5] = 1"]
    check(mode, table, x=values("f32", 4, 37), v=values("f32", 37))


def test_array_keys(mode):
    table = ["y[i] = 1", "y[:, i] = v[:, None]", "y[..., i] = v", "y[i, :, i] = v[:, None]"]
    table += ["y[i[:, None], i] = x[0, 0]", "y[1:, i, 0] = v", "y[0, :, i] = v[:, None]"]
    table += ["y[x > 0] = 0", "y[x > 0] = -y[x > 0]", "y[:, x[0] > 0] = 2", "y[True] = 3"]
    table += ["y[x[:, 0, 0] > 0, 1:] = x[0, 1:]", "y[[]] = 1", "y[i[0]] = y[1]", "y[False] = 3"]
    table += ["y[i] = y[i[::-1]]", "y[i, i, i] = v; y[0] = 1", "y[i] += 1", "y[x > 0] *= 2"]
    table += ["y[i + 2] = 0", "y[x[0] > 0] = 1", "y[x > 0] = v", "y[i, i[1:]] = 1"]
    table += ["y[x > 0] = [[1]]"]
    indices = np.array([2, 0, -1, 2, 1, 0])
    check(mode, table, x=values("i32", 3, 4, 19), i=indices, v=values("i32", 6))


def test_values_that_other_kernels_compute(mode):
    table = ["y[1::2, ::-2] = (x @ y)[1::2, ::2]", "y[::-1, i] = x", "y[k] = y.sum(0)"]
    table += ["y[k:, ::-1] = (y - y.max(1, keepdims=True))[k:]", "y[::-1] = xp.sort(y, 0)"]
    table += ["z = y[y > 0]; z[::2] = -1; y[y > 0] = z", "y[:, ::-1] = xp.concat([x[k:], x[:k]])"]
    check(mode, table, x=values("f32", 19, 19), i=values("i64", 19), k=4)


def test_empty_and_single_elements(mode):
    table = ["y[...] = 2", "y += 1", "y[x > -99] = 4", "y[None] = x * 2", "y[()] = 3"]
    for shape in mode.sample([(), (1,), (0, 3)]):
        check(mode, table + ["y[1:] = y[:-1]"] * bool(shape), x=values("f64", *shape))


def test_values_are_cast(mode):
    table = ["y[0] = 2.7", "y[:] = v", "y[[1, 0]] = v[:2]", "y[x > 3] = True", "y[1:] = n"]
    table += ["y[0] = 300", "y[0] = -1", "y[0] = float('nan')", "y[0] = n + 300"]
    check(mode, table, x=values("u8", 5), v=np.abs(values("f64", 5)) + 0.5, n=3)


def test_every_dtype(mode):
    table = ["y[::2] = x[0]", "y[i] = x[:3]", "y[:, i] = 1", "y = xp.scatter_add(y, i, x[:3])"]
    for dtype in mode.sample(DTYPES, 4 if mode.compiled else None):
        check(mode, table, x=values(dtype, 4, 9), i=np.array([3, 0, 3]))


def test_in_place_operators(mode):
    signs = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"]
    table = [f"y {sign}= v" for sign in signs] + ["y **= 2", "y @= x", "y += y.T", "y += 0.5"]
    table += ["y[1:] += y[:-1]", "y[0, 1] -= 2", "z = y; z += 1", "y += x[None]", "y += 2**40"]
    check(mode, table, x=values("i32", 5, 5), v=np.arange(1, 6))


def random_key(rng, shape):
    items, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        size = shape[axis]
        ends = [rng.choice([None, *range(-size - 1, size + 2)]) for _ in range(2)]
        picks = [rng.randrange(-size, size) for _ in range(2)]
        mask = np.reshape(rng.choices([False, True], k=np.prod(shape[axis:][:2])), shape[axis:][:2])
        choices = [(slice(*ends, rng.choice([1, 2, -1, -3])), 1), (slice(None), 1), (None, 0)]
        choices += [(picks[0], 1), (picks, 1), ([[n] for n in picks], 1)]
        item, taken = rng.choice([*choices, (mask.tolist(), mask.ndim)])
        items.append(item)
        axis += taken
    if axis == len(shape) and rng.random() < 0.3:
        items.insert(rng.randrange(len(items) + 1), ...)
    return tuple(items)


def test_random_keys(mode):
    rng, x, table = random.Random(mode.name), values("f32", 3, 4, 2, 5), []
    while len(table) < (16 if mode.compiled else 600):
        key = random_key(rng, x.shape)
        if isinstance(picked := outcome(x.__getitem__, key), Exception):
            continue
        shape = [rng.choice([size, size, 1]) for size in picked.shape[rng.randrange(2) :]]
        table.append(f"y[{key}] = xp.arange(10, {10 + int(np.prod(shape))}).reshape({shape})")
    check(mode, table, x=x)


def test_scatter_add(mode):
    x, i = values("f32", 5, 3, 21), np.array([[2, -1, 2], [0, 2, 1]])
    table = ["xp.scatter_add(x, i, 1)", "xp.scatter_add(x, i[0], x, axis=1) * 2"]
    table += ["xp.scatter_add(x.T, i, x.T[:, :1, None, :3], -1)", "xp.scatter_add(x, i[:0], 2.5)"]
    table += ["xp.scatter_add(x[0, 0], i, i)", "xp.scatter_add(x, 1, x[0])"]
    table += ["xp.scatter_add(x, i + 3, 1)", "xp.scatter_add(x, i, x)"]
    mode.frugal().check(table, x=x, i=i)
    with pytest.raises(TypeError, match="same-kind"):
        mode.run(lambda i: pt.scatter_add(i, [0], 0.5), i)


def test_many_repeated_indices_go_in_order(mode):
    rng = np.random.default_rng(0)
    count = 3000 if mode.device == "cuda" else 100_000
    v, i = rng.standard_normal((3, count), np.float32), rng.integers(-50, 50, count)
    table = ["y[:, i] = v", "y = xp.scatter_add(y, i, v, 1)"]
    check(mode, table, x=values("f32", 3, 50), i=i, v=v)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_views_see_eager_writes(device, request):
    if device == "cuda":
        request.getfixturevalue("cuda")
    results = []
    for x in (values("i64", 6, 8), pt.asarray(values("i64", 6, 8)).to(device)):
        view, column, first = x[1::2, ::-1], x.T[3], x[0, 0]
        view += 100
        view[[0, 2], 1:3] = [[1], [2]]
        column[[0, 0, 5]] = [4, 5, 6]
        x[0] %= 6
        x[0][x[0]] = x[0][::-1]
        first += 1
        with pytest.raises(IndexError):
            x[[0, 6]] = 0
        results.append([z.tolist() for z in (x, view, column, first)])
    assert results[0] == results[1]


def test_a_misaligned_target_is_written():
    array = np.zeros(33, np.uint8)[1:].view(np.float64)
    pt.asarray(array)[[3, 1]] = [1, 2]
    assert array.tolist() == [0, 2, 0, 1]


def test_read_only_tensors_are_refused():
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    for x in (pt.asarray(frozen), pt.broadcast_to(pt.zeros(1), (3,))):
        for statement in ("x[0] = 1", "x[[0]] = 1", "x += 1", "x[:0] = 1", "x[1:][0] = 1"):
            with pytest.raises(ValueError, match="read-only"):
                exec(statement, {"x": x})


def test_an_eager_write_makes_no_copy_of_its_target():
    x = pt.zeros((2000, 2000))
    for measured in (False, True):
        tracemalloc.start()
        x[5], x[:, 7], x[[1, 9]], x[[3], [4]] = 1, 2, 3, 4
        x[8] += 1
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1 << 20 or not measured


def test_hand_written_ir_stays_in_bounds(tmp_path):
    x, v, i = "T<f32[n]>", "T<f32[m]>", "T<i64[m]>"
    text = func(
        f"%x: {x}, %v: {v}, %i: {i}",
        f'%0 = @scatter(%x, %v, %i) {{fn = "add", axis = 0}} : ({x}, {v}, {i}) -> {x}',
        f"%1 = @insert(%x, %v) {{starts = [1], steps = [2]}} : ({x}, {v}) -> {x}",
        f"@return(%0, %1) : ({x}, {x}) -> ()",
    )
    (tmp_path / "f.mlir").write_text(text)
    assert main(["build", str(tmp_path / "f.mlir"), "-o", str(tmp_path)]) == 0
    f, rest = pt.load(tmp_path).f, (np.float32([1, 2]), np.array([-(2**63), 2**63 - 1]))
    assert_same(f(np.zeros(4, "f4"), *rest), tuple(np.float32([[1, 0, 0, 2], [0, 1, 0, 2]])))
    for size, message in ((3, "leaves an axis of size 3"), (0, "zero-size axis")):
        with pytest.raises(IndexError, match=message):
            f(np.zeros(size, "f4"), *rest)


def test_a_mask_and_a_scalar_become_a_where():
    def rectified(x):
        y = x * 2
        y[y < 0] = 0
        return y

    text = pt.op("f32[n, m]")(rectified).ir()
    assert '"where"' in text
    assert not any(name in text for name in ("scatter", "nonzero", "insert"))


CAPTURED = np.zeros(3, np.float32)


@pt.op("f32[n]")
def same(x):
    return x


@pt.op("f32[n]")
def clears(x):
    x[:] = 0
    return x


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("pt.asarray(CAPTURED)[0] = 1", "captured"),
        ("clears(pt.asarray(CAPTURED))", "captured"),
        ("eager[0] = 1", "captured"),
        ("eager += x", "captured"),
        ("pt.expand(y, (2, 3))[0] = 1", "read-only"),
    ],
)
def test_writes_that_cannot_be_traced(statement, message):
    code, eager = compile(statement, "model.py", "exec"), pt.zeros(3)

    def body(x):
        exec(code, globals() | {"x": x, "y": x + 1, "eager": eager})
        return x

    line = inspect.getsourcelines(clears.__wrapped__)[1] + 2
    place = f"test_assignment.py:{line}:" if "clears" in statement else "model.py:1:"
    with pytest.raises((TypeError, ValueError), match=f"{place}.*{message}"):
        pt.op("f32[3]")(body).ir()


@pytest.mark.parametrize(
    "statement",
    [
        *("x[0] = 1", "x += 1", "x[1:][0] = 1", "clears(x)", "x.ravel()[0] = 1"),
        "x[x.argmax(), ...][...] = 1",
        "pt.fori_loop(0, 2, lambda i, s, x=x: x[1:].fill(i) or s, x)",
    ],
)
def test_writes_to_an_argument(statement):
    def body(x):
        exec(statement, globals() | {"x": x})

    ours, theirs = np.float32([[4, 6, 5]] * 2)
    interpreted("f32[3]", body)(ours)
    body(theirs)
    assert ours.tolist() == theirs.tolist() != [4, 6, 5]


def test_writes_that_nothing_else_can_see(compiled_mode):
    def body(x):
        flat, literal, result = (x * 2).reshape(-1), pt.asarray([1, 2, 3]), same(x)
        total = flat[1:].sum()
        flat += total
        literal[0] = 5
        result[0] = 9
        return flat, literal, result, x

    x = np.float32([1, 2, 3])
    wanted = (x * 2 + 10, np.array([5, 2, 3]), np.float32([9, 2, 3]), x)
    assert_same(compiled_mode.run(body, x), wanted)
