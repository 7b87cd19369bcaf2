"""`pt.to_torch`: custom ops that PyTorch checks, differentiates, compiles and exports."""

import copy
import pickle
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from folders import ROOT
from processes import build, output, python, write_module

import opkiln.pytensor as pt
from opkiln.aot.cli import main

torch = pytest.importorskip("torch")
Span = namedtuple("Span", "low high")


def normal(*shape, dtype=torch.float64, grad=True):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return (
        torch.randn(shape, dtype=torch.float64, generator=generator).to(dtype).requires_grad_(grad)
    )


@pt.op("T[n, d], T[d], f64", T="f64 f16 bf16", grad=True)
def rms_norm(x, weight, eps=1e-6):
    wide = x.astype(pt.result_type(x.dtype, pt.float32))
    return (wide / pt.sqrt(pt.mean(wide * wide, axis=-1, keepdims=True) + eps) * weight).astype(
        x.dtype
    )


@pt.op("f64[..., n], f64[..., n], f64[n] | None, 'sum' | 'both'", grad=True)
def mapped(x, y, scale=None, how="sum"):
    terms = pt.softmax(x) * (y if scale is None else y * pt.exp(scale))
    return (
        terms.sum()
        if how == "sum"
        else {"span": Span(terms.min(), terms[1:]), "at": terms.argmax()}
    )


@pt.op("f64[n, d], f64[d]", grad=True)
def decay(state, rate):
    state *= pt.tanh(state * rate)
    return state.sum(0)


@pt.op("f64[n], i64", grad=True)
def largest(x, k):
    return pt.topk(x, k).values, x[x > 0] ** 2


@pt.op("f64[n], f64[n] | f64")
def add_to(x, y):
    x += y


@pt.op(grad=True)
def bare(x, y, axis, function=pt.tanh):
    return function(x * y).sum(axis)


@pt.op("f64[n], f64[n]", grad=True)
def two(x, y):
    """It keeps its results, and neither argument."""
    return pt.exp(x + y), pt.sqrt(x)


CALLS = {
    "plain": (rms_norm, lambda: (normal(3, 5), normal(5))),
    "batched": (mapped, lambda: (normal(2, 3, 4), normal(3, 4), normal(4), "both")),
    "sized by data": (largest, lambda: (normal(7), 3)),
}


def leaves(result):
    return torch.utils._pytree.tree_leaves(result)


def with_gradients(function, *given, **options):
    results = leaves(function(*given, **options))
    total = sum((x * (n + 1)).sin().sum() for n, x in enumerate(results) if x.is_floating_point())
    return results, torch.autograd.grad(total, [x for x in given if getattr(x, "requires_grad", 0)])


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(name):
    op, given = CALLS[name]
    assert torch.autograd.gradcheck(lambda *xs: tuple(leaves(pt.to_torch(op)(*xs))), given())


def test_gradients_of_gradients():
    wrapped, given = pt.to_torch(two), (normal(3).exp(), normal(3))
    assert torch.autograd.gradgradcheck(wrapped, given)
    assert torch.autograd.gradgradcheck(pt.to_torch(rms_norm), (normal(2, 3), normal(3)))

    def penalised(function):
        (x := given[0].detach()).requires_grad_()
        y = function(hidden := x * 2, given[1])[0].sum()
        hidden.zero_()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return torch.autograd.grad(y + slope.square().sum(), (x, given[1]))

    torch.testing.assert_close(penalised(wrapped), penalised(lambda x, y: [(x + y).exp()]))


def test_an_unused_result_has_no_say():
    x = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(pt.to_torch(two)(x, x.detach())[0].sum(), x, create_graph=True)
    assert slope.tolist() == torch.autograd.grad(slope.sum(), x)[0].tolist() == [1, 1, 1]


def test_torch_func():
    def transformed(function):
        slope = torch.func.grad(lambda x, y: sum(function(x, y)).sin().sum())
        x, y = normal(2, 3).exp(), normal(3)
        return torch.vmap(slope, (0, None))(x, y), torch.func.jacrev(slope, 1)(x[0], y)

    wanted = transformed(lambda x, y: ((x + y).exp(), x.sqrt()))
    torch.testing.assert_close(transformed(pt.to_torch(two)), wanted)


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_a_tangent_is_an_error_and_never_dropped():
    wrapped, x = pt.to_torch(two), normal(3, grad=False)
    forward_ad, text = torch.autograd.forward_ad, "two has no forward-mode gradient"
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match=text):
        wrapped(forward_ad.make_dual(x, x), x)
    for transform in torch.func.jacfwd, torch.func.hessian:
        with pytest.raises(NotImplementedError, match=text):
            transform(lambda y: wrapped(x, y)[0].sum())(x)


def test_a_number_argument_refuses_a_tensor_that_needs_gradients():
    with pytest.raises(TypeError, match="eps is a number, and so gets no gradient"):
        pt.to_torch(rms_norm)(normal(3, 5), normal(5), normal().abs())


def test_a_model_that_holds_a_wrapped_op_can_be_copied():
    model = torch.nn.Module()
    model.ops = pt.to_torch(rms_norm), pt.to_torch(bare)
    assert copy.deepcopy(model).ops == model.ops


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    op, given = CALLS[name]
    assert {*torch.library.opcheck(pt.to_torch(op), given()).values()} == {"SUCCESS"}


@pytest.mark.parametrize("name", CALLS)
def test_it_gives_what_the_op_does(name):
    op, given = CALLS[name]
    wanted = op(*(x.detach().numpy() if torch.is_tensor(x) else x for x in given()))
    for grad in True, False:
        with torch.set_grad_enabled(grad):
            got = pt.to_torch(op)(*given())
        assert torch.utils._pytree.tree_structure(got) == torch.utils._pytree.tree_structure(wanted)
        for x, y in zip(leaves(got), leaves(wanted), strict=True):
            assert x.requires_grad == (grad and x.is_floating_point())
            np.testing.assert_allclose(x.detach().numpy(), y, rtol=1e-13, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_torch_compile(name):
    """One goes through Inductor, which takes many seconds."""
    (op, given), backend = CALLS[name], "inductor" if name == "plain" else "aot_eager"
    wrapped = pt.to_torch(op)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(
            lambda *xs: wrapped(*xs), fullgraph=True, dynamic=True, backend=backend
        )
        torch.testing.assert_close(
            with_gradients(compiled, *given()), with_gradients(wrapped, *given())
        )


@pytest.mark.parametrize("strict", [False, True])
def test_torch_export(strict):
    wrapped = pt.to_torch(rms_norm)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(normal(5))

        def forward(self, x):
            return wrapped(x * 2, self.weight, eps=0.1)

    sizes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(Model(), (normal(3, 5),), dynamic_shapes=sizes, strict=strict)
    assert "torch.ops.opkiln.rms_norm_" in str(program)
    got, wanted = (with_gradients(x, normal(9, 5)) for x in (program.module(), Model()))
    torch.testing.assert_close(got, wanted)


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_jit_trace_records_a_wrapped_op_and_refuses_any_other():
    x, weight = normal(3, 5, grad=False), normal(5, grad=False)
    traced = torch.jit.trace(lambda x: pt.to_torch(rms_norm)(x, weight), x)
    torch.testing.assert_close(traced(x + 1), pt.to_torch(rms_norm)(x + 1, weight))
    with pytest.raises(TypeError, match=r"rms_norm: x: torch\.jit\.trace .* pt\.to_torch"):
        torch.jit.trace(lambda x: torch.from_numpy(rms_norm(x, weight)), x)


def test_an_unwrapped_op_under_torch_compile():
    x, weight = normal(3, 5, grad=False), normal(5, grad=False)
    fresh = pt.op("f64[n, d], f64[d], f64")(rms_norm.__wrapped__)
    for op in fresh, fresh, pickle.loads(pickle.dumps(pt.op("f64[n, d], f64[d]")(np.multiply))):

        def function(x, op=op):
            return torch.from_numpy(op(x * 2, weight)) + 1

        torch.compiler.reset()
        compiled = torch.compile(function, backend="eager")
        for y in x, x + 1:
            torch.testing.assert_close(compiled(y), function(y))
        with torch.compiler.set_stance("fail_on_recompile"):
            compiled(x)
        torch.compiler.reset()
        with pytest.raises(Exception, match=r"pt\.to_torch"):
            torch.compile(function, backend="eager", fullgraph=True)(x)


def test_an_unwrapped_op_says_what_a_tensor_with_gradients_needs():
    with pytest.raises(TypeError, match=r"rms_norm: x: .* needs gradients.* pt\.to_torch"):
        rms_norm(normal(3, 5), normal(5))


def test_names_defaults_and_axis():
    wrapped, x, y = pt.to_torch(mapped), normal(4, 2, 3), normal(4, 2, 3) * 2

    def plain(x, y):
        return (x.softmax(0) * y).sum(0)

    torch.testing.assert_close(with_gradients(wrapped, x, y, axis=0), with_gradients(plain, x, y))
    with torch.no_grad():
        torch.testing.assert_close(wrapped(y=y, x=x, axis=0), plain(x, y))
    torch.library.opcheck(wrapped, (x, y.detach(), None, "both", -2), test_utils="test_faketensor")
    got = wrapped(x, y, how="both", axis=0)["span"].high
    torch.testing.assert_close(got, (x.softmax(0) * y)[1:])
    assert got.is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_floats(dtype):
    given = normal(300, 64, dtype=dtype), normal(64, dtype=dtype)
    cotangent = normal(300, 64, dtype=dtype, grad=False).flip(0)
    wide = [x.double() for x in given]
    wanted = torch.nn.functional.rms_norm(wide[0], (64,), wide[1], 1e-6)
    got = pt.to_torch(rms_norm)(*given)
    torch.testing.assert_close(got, wanted.to(dtype))
    gradients = (torch.autograd.grad(x, given, cotangent.to(x.dtype)) for x in (got, wanted))
    torch.testing.assert_close(*gradients)
    with torch.no_grad():
        torch.testing.assert_close(pt.to_torch(rms_norm)(*given), got)


def test_a_written_argument():
    wrapped, x = pt.to_torch(add_to), torch.zeros(6, dtype=torch.float64)
    for y in 1.0, torch.ones(3, dtype=torch.float64):
        version = x._version
        assert wrapped(x[::2], y) is None
        assert x._version > version
    torch.compile(lambda x: wrapped(x[3:], 10), fullgraph=True, backend="aot_eager")(x)
    assert x.tolist() == [2, 0, 2, 10, 12, 10]
    torch.library.opcheck(wrapped, (x, None, 2.0))
    with pytest.raises(RuntimeError, match=r"add_to has no backward pass; .*grad=True"):
        wrapped(normal(3) * 1, 1.0)


def test_the_gradient_of_a_written_argument():
    wrapped = pt.to_torch(decay)

    def ours(x, rate):
        return wrapped((state := x * 1)[1:], rate), state

    def plain(x, rate):
        return (new := x[1:] * (x[1:] * rate).tanh()).sum(0), torch.cat([x[:1], new])

    given = normal(4, 3), normal(3)
    for function in ours, torch.compile(ours, fullgraph=True, backend="aot_eager"):
        torch.testing.assert_close(with_gradients(function, *given), with_gradients(plain, *given))
    torch.library.opcheck(wrapped, (given[0].detach(), given[1]))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        wrapped(*given)
    with pytest.raises(ValueError, match="decay writes to state, which overlaps rate"):
        wrapped(state := given[0] * 1, state[1])


def test_an_op_with_no_signatures():
    wrapped = pt.to_torch(bare)

    def ours(x, y, axis):
        return wrapped(x, y, axis), wrapped(x, 2.5 / len(x), axis=1, function=pt.exp)

    def plain(x, y, axis):
        return (x * y).tanh().sum(axis), (x * (2.5 / len(x))).exp().sum(1)

    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    given = normal(4, 3), normal(4, 1), 0
    for function in compiled, ours:
        torch.testing.assert_close(with_gradients(function, *given), with_gradients(plain, *given))
    with pytest.raises(TypeError, match="takes no list"):
        wrapped(normal(3), [1.0], 0)


def test_a_gradient_that_was_not_built_is_an_error_and_never_a_zero():
    y = pt.to_torch(pt.op("f64[n]")(pt.exp))(x := normal(3))
    torch.testing.assert_close(y, x.exp())
    with pytest.raises(RuntimeError, match=r"exp has no backward pass; .*grad=True"):
        y.sum().backward()


@pytest.mark.parametrize("grad", [False, True])
def test_a_mismatch_is_explained_as_for_any_call(grad):
    wrapped, x = pt.to_torch(rms_norm), normal(3, 5, grad=grad)
    with pytest.raises(ValueError, match=r"weight must be f64\[d\], got f64\[4\]; d is 5 in x"):
        wrapped(x, normal(4, grad=grad))
    with pytest.raises(TypeError, match=r"weight must be f64\[d\], got f32\[5\]"):
        wrapped(x, normal(5, dtype=torch.float32, grad=grad))
    with pytest.raises(TypeError, match="weight is missing"):
        wrapped(x)
    with pytest.raises(ValueError, match="how must be 'sum' or 'both'"):
        pt.to_torch(mapped)(x, x, how="neither")
    with pytest.raises(TypeError, match="takes an op or a loaded op, got function"):
        pt.to_torch(normal)


def test_tensors_that_numpy_cannot_read_as_they_are():
    wrapped, x, weight = pt.to_torch(rms_norm), normal(3, 5, grad=False), normal(5, grad=False)
    torch.testing.assert_close(wrapped(torch._neg_view(x), weight), wrapped(-x, weight))
    assert wrapped(x.to("meta"), weight.to("meta")).shape == (3, 5)
    assert wrapped(x[:0], weight).shape == (0, 5)
    torch.testing.assert_close(wrapped(x.T.contiguous().T, weight), wrapped(x, weight))
    with pytest.raises(TypeError, match="no sparse or nested"):
        wrapped(x.to_sparse(), weight)
    with pytest.raises(TypeError, match=r"no dtype for torch\.float8_e5m2"):
        wrapped(x.to(torch.float8_e5m2), weight)
    assert x.resize_(100).shape == (100,)
    weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory"):
        wrapped(normal(3, 5, grad=False), weight)


def test_only_the_arguments_and_a_statistic_are_kept():
    saved, given = [], (normal(3, 5), normal(5))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        pt.to_torch(rms_norm)(*given)
    others = [x for x in saved if x.data_ptr() not in [y.data_ptr() for y in given]]
    assert (len(saved), [x.numel() for x in others]) == (3, [3])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs PyTorch with a GPU")
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_on_a_gpu(cuda, dtype):
    wrapped, given = pt.to_torch(rms_norm), (normal(30, 64, dtype=dtype), normal(64, dtype=dtype))
    with torch.cuda.stream(torch.cuda.Stream()):
        there = [x.detach().cuda().requires_grad_() for x in given]
        torch.library.opcheck(wrapped, there)
        got, wanted = with_gradients(wrapped, *there), with_gradients(wrapped, *given)
        torch.testing.assert_close(got, wanted, check_device=False, rtol=0.02, atol=0.02)


def test_torch_compile_leaves_it_out_of_its_cuda_graphs():
    name = repr(pt.to_torch(rms_norm)).rpartition(".")[2].rstrip(">")
    for suffix in "", "_forward", "_backward":
        assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.opkiln, name + suffix).default.tags


def test_gpu_work_is_queued_on_the_current_stream(emulated, monkeypatch):
    """PyTorch cannot run under the emulator, so a stand-in has the little that a call uses."""
    from neighbour import Stream, TorchLike

    from opkiln.pytensor.pytorch import exchange

    class Tensor(TorchLike):
        is_cpu, device = False, torch.device("cuda")

        def detach(self):
            return self

    def read_on_the_stream(y):
        return side.read(y.__cuda_array_interface__["data"][0], y.size), y.__cuda_array_interface__[
            "stream"
        ]

    side = Stream()
    cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=side.handle))
    members = {"Tensor": Tensor, "cuda": cuda, "device": torch.device}
    monkeypatch.setattr(
        exchange, "torch", SimpleNamespace(from_dlpack=read_on_the_stream, **members)
    )
    got = exchange.run(pt.op("u8[n], u8")(pt.add), (Tensor(side, 5), 2))
    assert got == [([7] * 4, side.handle)]


def test_the_example_trains_with_no_compiler(tmp_path):
    folder = ROOT / "examples/training"
    (tmp_path / "layers.py").write_text((folder / "layers.py").read_text())
    printed = output(sys.executable, folder / "train.py", build(tmp_path / "layers.py"))
    assert float(printed.split()[-1].rstrip(".")) < 0.5


def test_standalone_modules_pickles_and_wheels_have_the_backward_pass(tmp_path):
    source = "@pt.op('f64[n]', grad=True)\ndef cube(x):\n    return x * x * x\n"
    for name in "alone", "shipped":
        write_module(tmp_path / f"{name}.py", source)
    assert main(["build", str(tmp_path / "alone.py"), "-o", str(tmp_path), "--standalone"]) == 0
    (tmp_path / "alone.py").unlink()
    (tmp_path / "pyproject.toml").write_text('[tool.opkiln]\nmodules = ["shipped"]\n')
    output(sys.executable, "-m", "opkiln.aot.plugins.prebuild", "pyproject.toml", ".", cwd=tmp_path)
    pickled = pickle.dumps(pt.to_torch(pt.op("f64[n]", grad=True)(lambda x: x**3)))
    (tmp_path / "cube.pickle").write_bytes(pickled)
    code = """
    import pickle, alone, shipped
    assert "torch" not in sys.modules
    import torch
    ops = alone.cube, shipped.cube, pickle.load(open("cube.pickle", "rb"))
    x = torch.tensor([2.0], dtype=torch.float64, requires_grad=True)
    slopes = [torch.autograd.grad(pt.to_torch(op)(x), x, create_graph=True)[0] for op in ops]
    assert [slope.item() for slope in slopes] == [12.0] * 3
    assert "opkiln.pytensor.tracing" not in sys.modules
    for slope in slopes:
        try:
            slope.backward()
        except Exception as error:
            print(error)
    """
    alone, shipped, pickled = python(code, cwd=tmp_path, OPKILN_JIT=0).splitlines()
    assert "differentiating cube again compiles a further pass" in shipped
    assert all("only the first order. Give pt.to_torch the op" in x for x in (alone, pickled))
