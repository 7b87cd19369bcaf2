"""Many steps of a stencil or a wavelet: sizes stay short, and the code grows only in proportion."""

import numpy as np
import pytest
from modes import assert_same, outcome, values
from plans import fused, kernels, nodes

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.ir import sizes
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir


def repeated(step):
    def chain(u, count):
        for _ in range(count):
            u = step(u)
        return u

    return chain


def fixed_ends(u):
    return np.concatenate([u[:1], (u[:-2] + u[2:]) / 2, u[-1:]])


def mirrored(u):
    p = np.concatenate([u[2:0:-1], u, u[-2:-4:-1]])
    return (p[:-4] + p[4:]) / 2


def restricted(u):
    return np.concatenate([u[:1], (u[1:-2:2] + 2 * u[2:-1:2] + u[3::2]) / 4, u[-1:]])


def v_cycle(u, count):
    if not count:
        return u
    coarse = v_cycle(restricted(u), count - 1)
    between = (coarse[:-1] + coarse[1:]) / 2
    return u + np.concatenate([np.stack([coarse[:-1], between], 1).reshape(-1), coarse[-1:]])


def haar(u, count):
    details = []
    for _ in range(count):
        details.append(u[::2] - u[1::2])
        u = u[::2] + u[1::2]
    return np.concatenate([u, *details[::-1]])


def inverse_haar(c, count):
    u = c[: c.shape[0] // 2**count]
    for _ in range(count):
        detail = c[u.shape[0] : 2 * u.shape[0]]
        u = np.stack([u + detail, u - detail], 1).reshape(-1) / 2
    return u


def daubechies(u):
    p = np.concatenate([u, u[:2]])
    return p[:-3:2] + 2 * p[1:-2:2] + p[2:-1:2] - p[3::2]


def framed(u):
    inner = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    return np.vstack([u[:1], np.hstack([u[1:-1, :1], inner, u[1:-1, -1:]]), u[-1:]])


def wide_stencil(u, count):
    """Its radius is known only at run time, so its lengths have no short form."""
    r, u = u.shape[1], u[:, 0]
    for _ in range(count):
        u = np.concatenate([u[:r], (u[: -2 * r] + u[2 * r :]) / 2, u[-r:]])
    return u


CHAINS = {
    "any radius": ("f64[n, m]", wide_stencil),
    "Haar and back": ("f64[n]", lambda u, count: inverse_haar(haar(u, count), count)),
    "fixed ends": ("f64[n]", repeated(fixed_ends)),
    "mirrored ends": ("f64[n]", repeated(mirrored)),
    "valid convolution": ("f64[n]", repeated(lambda u: np.convolve(u, [1.0, 2, 1], "valid"))),
    "pyramid": ("f64[n]", repeated(lambda u: u[:-2:2] + 2 * u[1:-1:2] + u[2::2])),
    "pooling": ("f64[n]", repeated(lambda u: u[: u.shape[0] // 2 * 2].reshape(-1, 2).sum(1))),
    "shuffle": ("f64[n]", repeated(lambda u: np.concatenate([u[::2], u[1::2]]))),
    "multigrid": ("f64[n]", v_cycle),
    "Haar": ("f64[n]", haar),
    "inverse Haar": ("f64[n]", inverse_haar),
    "Daubechies": ("f64[n]", repeated(daubechies)),
    "framed": ("f64[n, m]", repeated(framed)),
    "flattened": ("f64[n, m]", lambda u, count: repeated(fixed_ends)(u.ravel(), count)),
}


def traced(name, count):
    signature, chain = CHAINS[name]
    (func,) = pt.op(signature)(lambda u: chain(u, count)).__opkiln_ir__("f")
    return func


def work(name, count):
    """The characters of the IR, the proofs that tracing tries, and the nodes of all kernels."""
    sizes._nonnegative.cache_clear()
    sizes._respelt.cache_clear()
    func = traced(name, count)
    proofs = sizes._nonnegative.cache_info().misses
    return np.array([len(print_ir([func], locations=False)), proofs, len(nodes(fused(func)))])


@pytest.mark.parametrize("name", CHAINS)
def test_work_is_near_linear_in_the_steps(name):
    assert (work(name, 16) <= 4 * work(name, 8)).all()


@pytest.mark.parametrize("name", CHAINS)
def test_short_axes_get_numpys_sizes(name):
    """It is at these lengths that a size is not simply a line."""
    signature, chain = CHAINS[name]
    (func,) = parse_ir(print_ir([traced(name, 3)]))
    inputs = [values("f64", *(n, 4)[: 1 + signature.count(",")]) for n in range(34)]
    # An op raises where NumPy does, and where NumPy broadcasts a size that turns out to be 1.
    accepted = [u for u in inputs if not isinstance(outcome(interpret, func, u), ValueError)]
    assert len(accepted) >= 4
    for u in accepted:
        if not isinstance(wanted := outcome(chain, u, 3), ValueError):
            assert_same(interpret(func, u), (wanted,), f"length {len(u)}")


@pytest.mark.parametrize(
    ("name", "length"), [("fixed ends", 100), ("multigrid", 2**10 + 1), ("Haar", 3 * 2**10)]
)
def test_ten_compiled_steps(name, length):
    signature, chain = CHAINS[name]
    u = values("f64", length)
    assert_same(pt.op(signature)(lambda u: chain(u, 10))(u), chain(u, 10))


def test_a_deep_pyramid_does_not_nest_all_its_reductions():
    found = kernels(fused(traced("pooling", 24)))
    assert max(len(k.reductions(k.walk(x.roots))) for x in found) <= 4


def test_a_long_size_gets_a_name():
    op, u = pt.op("f64[n, m]")(lambda u: wide_stencil(u, 3)), values("f64", 40, 3)
    assert '"opkiln.let"' in op.ir()
    assert print_ir(parse_ir(op.ir())) == op.ir()
    assert "moved at n = 40, m = 3\n" in op.explain(sizes={"n": 40, "m": 3})
    assert_same(op(u, out=np.empty(40)), wide_stencil(u, 3))


def test_a_long_size_in_a_loop_is_named_before_it():
    def relax(u):
        return pt.fori_loop(0, 2, lambda i, s: s + wide_stencil(u * s, 3).sum(), u[0, 0])

    u = values("f64", 40, 3)
    assert_same(pt.op("f64[n, m]")(relax)(u), relax(pt.asarray(u)))
