"""`pt.grad` and its kin: their meanings, control flow, kinks and errors."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import slopes
from control_flow import interpreted
from cpu_levels import CPU_ENGINES
from folders import SUPPORT
from gradient_cases import CASES, arguments
from modes import SYMBOLIC, signature_of
from processes import with_support

import opkiln.pytensor as pt
from opkiln.ir import dtypes
from opkiln.ir.graph import nested
from opkiln.pytensor.tracing.tracer import Traced

X = np.array([0.5, -1.0, 2.0])


def run(function, *given):
    return interpreted(signature_of(given, symbolic=True), function)(*given)


# Control flow


@pytest.mark.parametrize("name", CASES)
def test_control_flow(name):
    for shape in (4, 5), (3, 8), (0, 6):
        slopes.check(CASES[name], *arguments(*shape), what=shape)
    slopes.check(CASES[name], *arguments(), symbolic=False)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_of_a_gradient(name):
    slopes.check(slopes.gradient_of(CASES[name], arguments()), *arguments())


@pytest.mark.parametrize("name", CASES)
def test_compiled_control_flow(name, request):
    if list(CASES).index(name) % 3 and not request.config.getoption("--exhaustive"):
        pytest.skip("the sample leaves it out")
    gradient = slopes.gradient_of(CASES[name], arguments())
    op = pt.op("f64[n, m], f64[m]")(gradient)
    for shape in (4, 5), (40, 33), (0, 6):
        for pair in zip(op(*arguments(*shape)), run(gradient, *arguments(*shape)), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-11, strict=True)


@pytest.mark.parametrize("name", ["total", "recurrence", "sweep", "branch_in_a_loop"])
def test_a_step_on_elements_costs_no_whole_array_in_reverse(name):
    """Nor does the forward loop keep one for each step."""
    gradient = slopes.gradient_of(CASES[name], arguments())
    (func,) = pt.op("f64[n, m], f64[m]")(gradient).__opkiln_ir__("f")
    loops = [op for op in nested(func.operations) if op.name == "range"]
    innermost = [x for x in loops if not any(y in loops for y in x["body"].operations)]
    for op in (y for x in innermost for y in nested(x["body"].operations)):
        if op.name not in ("insert", "slice", "reshape", "if"):
            assert all(isinstance(n, int) for x in op.results for n in x.type.shape), op.name
    shapes = [x.type.shape for op in loops for x in op.results]
    assert max(sum(not isinstance(n, int) for n in x) for x in shapes) <= len(loops) // 2


def test_a_branch_that_is_not_taken_spoils_nothing():
    gradient = pt.grad(lambda x: pt.sqrt(x).sum() if x.min() > 0 else x.sum())
    assert run(gradient, X).tolist() == [1, 1, 1]


@pytest.mark.parametrize(("count", "engine"), [(24, "interpreter"), (6, CPU_ENGINES[0])])
def test_the_gradients_of_random_programs(count, engine):
    options = ["--families=gradients", f"--count={count}", f"--engines={engine}"]
    status, output = with_support(SUPPORT / "fuzz.py", *options)
    assert status == 0, output
    assert int(re.search(r"(\d+) programs agreed", output)[1]) > 0.8 * count


def test_the_fuzzer_notices_a_wrong_rule():
    script = """
from differentiated import ChainGradient
from fuzz import failure
from programs import World
from opkiln.ir.scalar import SCALAR_OPS
chain = ChainGradient({"x": ("f64", [9])}, ["v00 = x[1:] * x[:-1]"], ["v00"], [World({}, 0, 0, 0)])
assert not failure([chain], ["interpreter"])
SCALAR_OPS["multiply"] = SCALAR_OPS["multiply"]._replace(gradient=lambda g, y, a, b: g * b)
assert "AssertionError" in failure([chain], ["interpreter"])
"""
    assert with_support("-c", script) == (0, "")


# Meanings


def test_argnums_and_keywords():
    def f(x, k, y, *, scale):
        return (x[k] * y).sum() * scale

    def gradients(x, y):
        return pt.grad(f, (2, 0))(x, 1, y, scale=3), pt.grad(f, -1)(x, 0, y, scale=1)

    assert [x.tolist() for x in run(gradients, X, X * 2)] == [[-3] * 3, [0, 9, 0], [0.5] * 3]


def test_value_and_aux():
    def f(x):
        return (x * x).sum(), {"mean": x.mean()}

    (value, aux), gradient = pt.op("f64[n]")(pt.value_and_grad(f, has_aux=True))(X)
    assert (value, aux, gradient.tolist()) == (5.25, {"mean": 0.5}, [1, -2, 4])
    assert [x.tolist() for x in run(pt.grad(f, has_aux=True), X)] == [[1, -2, 4], 0.5]


def test_trees_of_arguments():
    def step(x, y):
        return pt.grad(lambda p: (p["w"][0] * p["w"][1] + p["b"]).sum())({"w": (x, y), "b": y[0]})

    assert [x.tolist() for x in run(step, X, X * 2)] == [[1, -2, 4], [0.5, -1, 2], 3]


def test_a_pullback_can_be_called_twice_and_after_a_write():
    def f(x):
        (y, _), pullback = pt.vjp(lambda a, b: (a * b, {"p": a.sum(), "q": b}), x, x + 1)
        x[:] = 0
        ones = pt.ones_like(y)
        return (*pullback((ones, {"q": y * 0, "p": 0})), *pullback((y * 0, {"p": 2, "q": ones})))

    got = [x.tolist() for x in run(f, X.copy())]
    assert got == [[1.5, 0, 3], [0.5, -1, 2], [2, 2, 2], [1, 1, 1]]


def test_what_a_function_captures_is_constant_for_its_own_gradient_only():
    def outer(x):
        return (pt.grad(lambda y: (x * y * y).sum())(x) * x).sum()

    np.testing.assert_allclose(run(pt.grad(outer), X), 6 * X * X)


def test_a_number_stays_weak():
    def f(x, scale):
        return pt.grad(lambda x, s: (x * s * s).sum(), (0, 1))(x, scale)

    of_x, of_scale = run(f, X.astype("f4"), 3.0)
    assert (of_x.dtype, of_x.tolist(), of_scale.dtype, of_scale) == ("f4", [9] * 3, "f8", 9)


def test_a_gradient_within_a_loop():
    def descend(x, steps):
        for _ in range(steps):
            x = x - 0.25 * pt.grad(lambda y: (y * y).sum())(x)
        return x

    assert run(descend, X, 3).tolist() == (X / 8).tolist()
    assert run(pt.grad(lambda x, n: descend(x, n).sum()), X, 3).tolist() == [1 / 8] * 3


def test_the_argument_is_a_copy():
    def f(x):
        x *= x
        return x.sum()

    assert run(pt.grad(f), x := X.copy()).tolist() == [1, -2, 4]
    assert x.tolist() == X.tolist()


def test_stop_gradient():
    straight_through = pt.grad(lambda x: ((x + pt.stop_gradient(pt.round(x) - x)) * x).sum())
    assert run(straight_through, X).tolist() == (X + X.round()).tolist()
    assert pt.stop_gradient(X).tolist() == X.tolist()


def test_stop_gradient_keeps_trees_and_python_numbers():
    def f(x, scale):
        frozen = pt.stop_gradient({"x": (x, x[0]), "scale": scale})
        y = x * frozen["x"][0] * frozen["scale"] * pt.stop_gradient(0.5)
        assert y.dtype == x.dtype
        return y.sum()

    assert [x.tolist() for x in run(pt.grad(f, (0, 1)), X.astype("f4"), 2.0)] == [X.tolist(), 0]


def test_outside_an_op_arguments_may_be_any_objects():
    def loss(x, options, *, scale):
        assert isinstance(scale, Traced), "as a constant, each value would be compiled anew"
        return (x**options.power * scale).sum()

    assert pt.grad(loss)(X, SimpleNamespace(power=2), scale=np.ones(3)).tolist() == [1, -2, 4]
    with pytest.raises(TypeError, match=r"^loss: a gradient is with respect to real floats"):
        pt.grad(loss)(1, None, scale=X)


def test_outside_an_op_each_call_sees_what_is_captured():
    scale = np.ones(3)
    gradient = pt.grad(lambda p, n: (p[0] ** n * scale).sum())
    assert gradient([X], 2)[0].tolist() == [1, -2, 4]
    scale[1] = 0
    assert gradient([X], 2)[0].tolist() == [1, 0, 4]
    y, pullback, aux = pt.vjp(lambda x: (x * x, x[0]), x := X.copy(), has_aux=True)
    x[:] = 0
    assert (y.tolist(), pullback(np.ones(3))[0].tolist(), aux) == ([0.25, 1, 4], [1, -2, 4], 0.5)


def test_an_op_has_the_name_and_the_parameters_of_its_function():
    def energy(x, stiffness=2.0):
        return stiffness * (x * x).sum()

    op = pt.op("f64[n], f64")(pt.grad(energy))
    assert (op.__name__, op(x=X).tolist()) == ("energy", [2, -4, 8])


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_half_floats_round_once(dtype):
    """In their own dtype, 1 + 1 + ... would stop at 256 or at 2,048."""

    def f(x, n):
        return pt.fori_loop(0, n, lambda i, total: total + x[0], x[1])

    gradient = SYMBOLIC.run(pt.grad(f), X.astype(dtypes.parse(dtype)), 4096)
    assert (gradient.dtype, gradient.tolist()) == (dtypes.parse(dtype), [4096, 1, 0])


# Ties and kinks

NAN, INF = np.nan, np.inf
EDGES, TIES = [0.0, -0.0, 1, -1, 0.5, 2, NAN], [[1.0, 1, 0], [0, 0, 0], [-2, 2, -2]]
#: Ours, PyTorch's, and the arguments.
KINKS = [
    ("pt.maximum(x, 0)", "torch.maximum(x, x.new_zeros(()))", EDGES),
    ("pt.where(x > 0, x, 0)", "x.relu()", EDGES[:-1]),
    ("pt.maximum(x, y) + 3 * pt.minimum(x, y)", "x.maximum(y) + 3 * x.minimum(y)", EDGES, [1.0]),
    ("pt.clip(x, 0, 1), np.clip(x, 1, None)", "x.clamp(0, 1), x.clamp(min=1)", EDGES),
    (
        "pt.clip(x, y, y + 1), pt.clip(x, 3, y)",
        "x.clamp(y, y + 1), x.clamp(y * 0 + 3, y)",
        EDGES[:-1],
        [0.0],
    ),
    (
        "abs(x), pt.sign(x), pt.floor(x), pt.round(x)",
        "abs(x), x.sign(), x.floor(), x.round()",
        EDGES,
    ),
    ("pt.sqrt(x)", "x.sqrt()", [0.0, 4]),
    ("x**y", "x**y", [0.0, 0, 0, -1, 2], [0.0, 1, 2, 2, 0]),
    ("pt.copysign(x, y), pt.atan2(x, y)", "x.copysign(y), x.atan2(y)", [0.0, -2, 3], [0.0, 1, -1]),
    ("x % y, np.fmod(x, y), np.modf(x)[0]", "x % y, x.fmod(y), x.frac()", [0.0, -3, 4], [2.0]),
    ("np.fmax(x, y), np.fmin(x, y)", "x.fmax(y), x.fmin(y)", EDGES, [1.0]),
    (
        "np.sinc(x), pt.gelu(x), pt.sigmoid(x)",
        "x.sinc(), F.gelu(x), x.sigmoid()",
        [0.0, 1, -800, 800],
    ),
    ("np.nan_to_num(x)", "x.nan_to_num()", [NAN, INF, 1]),
    ("pt.logaddexp(x, y)", "x.logaddexp(y)", [-INF, 900, 0], [0.0]),
    ("x.max(1), x.min(0), x.max()", "x.amax(1), x.amin(0), x.max()", TIES),
    ("x.max()", "x.max()", [1, NAN, 0, NAN]),
    ("x.prod(1), x.cumprod(1)", "x.prod(1), x.cumprod(1)", TIES),
    ("x.std(1), pt.std(x, 1), np.nanstd(x, 1)", "[x.std(1, correction=0)] * 3", TIES),
    ("np.linalg.norm(x, axis=1)", "x.norm(dim=1)", TIES),
    *((f"np.linalg.norm(x, {p}, 1)", f"x.norm({p}, 1)", TIES) for p in (0.5, 1, 3, "np.inf")),
    (
        "pt.sort(x), pt.sort(x, descending=True)",
        "[x.sort(dim=1, descending=d, stable=True)[0] for d in (False, True)]",
        TIES,
    ),
    ("np.median(x, 1), np.quantile(x, 0.2, 1)", "x.quantile(0.5, 1), x.quantile(0.2, 1)", TIES),
    (
        "pt.softmax(x), pt.logsumexp(x, 1)",
        "x.softmax(1), x.logsumexp(1)",
        [[-INF, 900, 900], [0, 0, -INF]],
    ),
    ("pt.log_softmax(x)[:, 1]", "x.log_softmax(1)[:, 1]", [[-INF, 900, 900], [0, 0, -INF]]),
    ("pt.layer_norm(x)", "F.layer_norm(x, (3,))", TIES),
    ("pt.max_pool(x, 2, 1, 1)", "F.max_pool2d(x, 2, 1, 1)", [[TIES]]),
    ("np.nansum(x), np.nanmean(x)", "x.nansum(), x.nanmean()", EDGES),
]


@pytest.mark.parametrize("row", KINKS, ids=lambda row: row[0])
def test_ties_and_kinks_are_as_in_pytorch(row):
    torch = pytest.importorskip("torch")
    scope = {"pt": pt, "np": np, "torch": torch, "F": torch.nn.functional}
    given = [np.array(x, float) for x in row[2:]]
    ours, theirs = (eval(f"lambda x, y=None: ({text})", scope) for text in row[:2])

    def listed(results):
        return [*results] if isinstance(results, tuple | list) else [results]

    tensors = [torch.tensor(x, requires_grad=True) for x in given]
    results, rng = listed(theirs(*tensors)), np.random.default_rng(0)
    seeds = [np.asarray(rng.uniform(1, 2, tuple(y.shape))) for y in results]
    wanted = torch.autograd.grad(results, tensors, [*map(torch.tensor, seeds)])
    gradients = lambda *xs: pt.vjp(lambda *ys: listed(ours(*ys)), *xs)[1](seeds)  # noqa: E731
    for got, want in zip(run(gradients, *given), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)


def test_the_determinant_of_a_singular_matrix():
    assert run(pt.grad(np.linalg.det), np.array([[1.0, 2], [2, 4]])).tolist() == [[4, -2], [-2, 1]]


# Errors


def _all_of_a_list(x):
    for _ in range(len(items := list(x))):
        items.append(np.linalg.norm(np.array(items)))
    return items[-1]


def _through_bits(x):
    return pt.bitcast(pt.bitcast(x, pt.int64) + 1, pt.float64).sum()


def _through_complex(x):
    return abs(x * 1j).sum()


@pytest.mark.parametrize(
    ("function", "name"),
    [(_all_of_a_list, "range"), (_through_bits, "bitcast"), (_through_complex, "abs")],
)
def test_what_has_no_rule_is_an_error_that_names_the_op_and_the_line(function, name):
    at = f"{__file__}:{function.__code__.co_firstlineno + 1}:"
    with pytest.raises(TypeError, match=f"cannot differentiate `{name}` at {re.escape(at)}"):
        run(pt.grad(function), X)
    assert run(pt.grad(lambda x: function(pt.stop_gradient(x)) * 0 + x[0]), X).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda x: pt.grad(pt.exp)(x), TypeError, "gives one float, got f64 with 1 axes"),
        (lambda x: pt.grad(pt.argmax)(x), TypeError, "gives one float, got i64"),
        (lambda x: pt.grad(pt.sum)(x > 0), TypeError, "with respect to real floats, got bool"),
        (lambda x: pt.grad(pt.sum, 1)(x), TypeError, "argnums is 1, but the call has 1"),
        (lambda x: pt.grad(pt.sum, (0, -1))(x), ValueError, "repeated"),
        (lambda x: pt.grad(pt.sum, "x"), TypeError, "argnums is an integer"),
        (lambda x: pt.grad(x), TypeError, "only a function"),
        (lambda x: pt.grad(pt.sum, has_aux=True)(x), TypeError, "must return a pair"),
        (lambda x: pt.vjp(pt.exp, x)[1](x.astype("f4")), TypeError, "dtype, f64; got f32"),
        (lambda x: pt.vjp(pt.exp, x)[1](x[1:]), ValueError, "a result and its cotangent"),
        (lambda x: pt.vjp(pt.exp, x)[1](None), TypeError, "needs a cotangent, got None"),
        (lambda x: pt.vjp(lambda y: (y, y), x)[1](x), TypeError, "a tuple of as many"),
    ],
)
def test_misuse(function, error, text):
    with pytest.raises(error, match=text):
        run(function, X)
