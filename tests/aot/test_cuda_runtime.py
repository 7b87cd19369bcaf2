"""Devices, memory, streams, other libraries' arrays, and what happens when CUDA is not there."""

import gc
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from modes import assert_same, values
from processes import output, python, python_error, write_module

import opkiln.pytensor as pt
from opkiln.aot.cli import main

scale = pt.op("f32[n, m], f32")(lambda x, k: x * k)
X = values("f32", 4, 6)


def gpu(x, device="cuda"):
    return pt.asarray(x).to(device)


def host(t):
    return t.to("cpu").numpy()


def there(emulator, **settings):
    """The variables with which another process finds the emulator."""
    return emulator.environment({}, **settings)


def test_tensors_move_between_devices(cuda):
    t = gpu(X)
    assert (t.device, t.shape, t.dtype, t.to("cuda:0") is t) == ("cuda:0", X.shape, X.dtype, True)
    assert_same((host(t), host(t.T[::-2]), host(gpu(X.T))), (X, X.T[::-2], X.T))
    assert (t.tolist(), float(t[1, 2]), bool(t[0, 0])) == (X.tolist(), X[1, 2], bool(X[0, 0]))
    assert repr(t[0, :1]) == f"Tensor([{X[0, 0]:.0f}.], dtype=float32, device='cuda:0')"
    copy = pickle.loads(pickle.dumps(t))
    assert (copy.device, copy.tolist()) == ("cuda:0", X.tolist())
    with pytest.raises(TypeError, match=r'call \.to\("cpu"\)'):
        np.asarray(t)
    with pytest.raises(ValueError, match="a device is"):
        t.to("gpu")


def test_creation_takes_a_device(cuda):
    made = [pt.zeros(2, device="cuda"), pt.arange(2, device="cuda"), pt.ones_like(gpu(X)[0, :2])]
    made += [pt.asarray([3, 4], device="cuda"), pt.full(2, 5, device="cuda")]
    assert [t.tolist() for t in made] == [[0, 0], [0, 1], [1, 1], [3, 4], [5, 5]]
    assert {t.device for t in made} == {"cuda:0"}
    assert pt.zeros_like(made[0], device="cpu").device == "cpu"


def test_an_op_runs_where_its_arguments_are(cuda):
    for _ in range(2):
        assert type(scale(X, 2)) is np.ndarray
        result = scale(gpu(X), k=2)
        assert result.device == "cuda:0"
        assert_same(host(result), X * 2)
    with pytest.raises(TypeError, match=r"x must be f32\[n, m\], got f64\[4, 6\]"):
        scale(gpu(X.astype(np.float64)), 2)
    with pytest.raises(TypeError, match="k must be f32"):
        scale(gpu(X), "2")


def test_mixed_devices_are_an_error(cuda):
    with pytest.raises(ValueError, match="x1 is on cuda:0, and x2 is on cpu"):
        pt.op("f32[n, m], f32[n, m]")(pt.maximum)(gpu(X), X)
    for other in (X, pt.asarray(X)):
        with pytest.raises(ValueError, match="on cuda:0, and another is on cpu"):
            gpu(X) + other
    with pytest.raises(ValueError, match="out is on cpu"):
        scale(gpu(X), 2, out=X.copy())


def test_out(cuda):
    t, wide = gpu(X), gpu(np.zeros((4, 12), np.float32))
    for out in (gpu(X * 0), wide[:, ::2], t[::-1]):
        assert scale(t, 2, out=out) is out
        assert_same(host(out), X * 2)
    assert not host(wide[:, 1::2]).any()
    with pytest.raises(ValueError, match=r"out must be f32\[4, 6\], got f32\[4, 12\]"):
        scale(t, 2, out=wide)
    with pytest.raises(ValueError, match="read-only"):
        scale(t, 2, out=pt.expand(t[:1], (4, 6)))


def test_calls_from_many_threads(cuda):
    t = gpu(X)
    scale(t, 0)
    with ThreadPoolExecutor(4) as pool:
        results = tuple(pool.map(lambda k: host(scale(t, k)), range(1, 17)))
    assert_same(results, tuple(X * k for k in range(1, 17)))


def test_only_sizes_and_index_errors_synchronise(emulated):
    t, index = gpu(X), gpu(np.array([1, 0]))
    calls = [lambda: scale(t, 2), lambda: (t + 1.5).sum(1), lambda: t[t > 0], lambda: t[index]]
    waited = []
    for call in calls:
        before = emulated.counters()
        call()
        after = emulated.counters()
        waited.append((after.synchronisations, after.downloads) != before[1:3])
    assert waited == [False, False, True, True]


def test_memory_goes_back_even_after_an_error(emulated):
    pick = pt.op("f32[n, m], i64[k]")(lambda x, i: (x + 1, x[i]))
    gc.collect()
    pt.synchronize()
    before = emulated.counters().live_allocations
    assert pick(gpu(X), gpu(np.array([3])))[1].tolist() == X[3:].tolist()
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4"):
        pick(gpu(X), gpu(np.array([4])))
    empty = gpu(np.zeros(1000))[5:5]
    gc.collect()
    assert (emulated.counters().live_allocations - before, empty.shape) == (1, (0,))


def test_running_out_of_device_memory(cuda):
    row = gpu(X[:1])
    with pytest.raises(MemoryError, match="cannot allocate"):
        scale(pt.expand(row, (2**40, 6)), 2)
    with pytest.raises(MemoryError, match="out of memory"):
        pt.zeros(2**45, device="cuda")
    assert_same(host(scale(row, 2)), X[:1] * 2)


class Foreign:
    """Another library's array, which speaks only DLPack, and perhaps only its first version."""

    def __init__(self, tensor, old):
        self.tensor, self.old, self.streams = tensor, old, []

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, stream, **options):
        if self.old and options:
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream, **options)


@pytest.mark.parametrize("old", [False, True])
def test_dlpack_shares_memory(cuda, old):
    view = gpu(X)[1:, ::2]
    foreign, interface = Foreign(view, old), view.__cuda_array_interface__
    shared = pt.from_dlpack(foreign)
    assert (shared.__cuda_array_interface__, foreign.streams) == (interface, [1])
    assert_same(host(scale(foreign, 3)), X[1:, ::2] * 3)
    del view, foreign
    gc.collect()
    assert_same(host(shared), X[1:, ::2])
    assert_same(np.from_dlpack(shared, device="cpu"), X[1:, ::2])


def test_borrowed_memory_is_given_back(emulated):
    gc.collect()
    pt.synchronize()
    before = emulated.counters().live_allocations
    pt.from_dlpack(Foreign(gpu(X), old=False))
    gpu(X).__dlpack__()
    pt.synchronize()
    assert emulated.counters().live_allocations == before


def test_the_default_stream_needs_no_events(emulated):
    t = gpu(X)
    for stream in (None, 1, -1):
        t.__dlpack__(stream=stream)
    shared = pt.asarray(SimpleNamespace(__cuda_array_interface__=t.__cuda_array_interface__))
    scale(shared, 2)
    assert emulated.events() == []
    for stream, error in ((0, ValueError), (-2, ValueError), ("1", TypeError)):
        with pytest.raises(error, match="stream"):
            t.__dlpack__(stream=stream)


def test_misaligned_data_is_refused(cuda):
    t = gpu(X)
    interface = t[1:].__cuda_array_interface__
    shifted = interface | {"data": (interface["data"][0] - 1, False)}
    with pytest.raises(ValueError, match="x is not aligned"):
        scale(SimpleNamespace(__cuda_array_interface__=shifted), 2)


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_pytorch_and_cupy(cuda, name):
    if cuda:
        pytest.skip("needs a real GPU")
    xp = pytest.importorskip(name)
    with xp.cuda.stream(xp.cuda.Stream()) if name == "torch" else xp.cuda.Stream(non_blocking=True):
        theirs = xp.asarray(X).cuda() if name == "torch" else xp.asarray(X)
        assert (xp.from_dlpack(scale(theirs * 2, 3)) + 1).tolist() == (X * 6 + 1).tolist()
        addresses = {x.__cuda_array_interface__["data"][0] for x in (theirs, pt.asarray(theirs))}
    assert len(addresses) == 1


def test_what_pytorch_s_own_table_gives(emulated, monkeypatch):
    """Its tensors only claim to be on a GPU, so nothing reads their elements."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda _: (2, 1))
    weights = torch.nn.Parameter(torch.ones(3, 4, dtype=torch.complex64))
    with torch.no_grad():
        t = pt.asarray(view := weights[1:, ::2])
        assert (t.device, t.shape, t.dtype) == ("cuda:1", (2, 2), np.complex64)
        assert (t._storage.address, t._storage.strides) == (view.data_ptr(), (32, 16))
        for lazy, bit in (view.conj(), "conj"), (view.conj().imag, "neg"):
            with pytest.raises(TypeError, match=f"x.resolve_{bit}"):
                pt.asarray(lazy)
    with pytest.raises(ValueError, match="no memory for its elements"):
        pt.asarray(torch._efficientzerotensor(3))


@pytest.fixture
def torch(cuda):
    return pytest.skip("needs a real GPU") if cuda else pytest.importorskip("torch")


def test_pytorch_s_busy_side_stream(torch):
    """Each sleep is far longer than the calls that follow it."""
    scale(gpu(X), 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.zeros(X.shape, device="cuda")
        torch.cuda._sleep(10**8)
        theirs += torch.asarray(X).cuda(non_blocking=True)
        with torch.cuda.stream(torch.cuda.default_stream()):
            torch.cuda._sleep(3 * 10**8)
        ours = scale(theirs, 2)
        theirs.zero_()
        shared = torch.from_dlpack(ours)
        torch.cuda._sleep(10**8)
        later = shared + 1
        del ours, shared
        scale(gpu(X), 0)
        assert later.tolist() == (X * 2 + 1).tolist()


def test_pytorch_captures_an_op(torch):
    theirs, graph = torch.zeros(X.shape, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), pt.stream(torch.cuda.current_stream()):
        result = torch.from_dlpack(scale(scale(theirs + 1, 2), 3))
    for k in (1, 2):
        theirs.copy_(torch.asarray(X * k))
        graph.replay()
        assert result.tolist() == ((X * k + 1) * 6).tolist()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"devices": 0}, "finds no CUDA device"),
        ({"driver_version": 12040}, "too old: it supports CUDA 12.4"),
        ({"compute_capability": 70}, "compute capability 7.5"),
        ({"memory_pools": 0}, "memory pools"),
    ],
)
def test_an_unusable_gpu_is_named(emulated, settings, cause):
    error = python_error("pt.zeros(1).to('cuda')", **there(emulated, **settings))
    assert "DeviceError" in error
    assert cause in error


def test_no_driver_is_named(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    assert "needs the NVIDIA driver" in python_error(
        "pt.ones(1, device='cuda')", LD_LIBRARY_PATH=tmp_path
    )


def test_two_devices_and_a_fork(emulated):
    code = """
    a, b = (pt.arange(3, device=f"cuda:{n}") for n in (0, 1))
    print((b * b).device, (a.to("cuda:1") * b).tolist())
    def say(call):
        try:
            call()
        except Exception as error:
            print(error, flush=True)
    say(lambda: a * b)
    say(lambda: a.to("cuda:2"))
    if not os.fork():
        say(lambda: a * a)
        os._exit(0)
    os.wait()
    """
    right, mixed, missing, forked = python(code, **there(emulated, devices=2)).splitlines()
    assert right == "cuda:1 [0, 1, 4]"
    assert "on cuda:0, and another is on cuda:1" in mixed
    assert "no device cuda:2" in missing
    assert "after a fork" in forked


def test_one_artifact_for_both_targets(cuda, tmp_path, capsys):
    source = write_module(tmp_path / "ops.py", "twice = pt.op('f32[n, m]')(lambda x: x * 2)")

    def build(*flags):
        assert main(["build", str(source), "-o", str(tmp_path), *flags]) == 0
        path = tmp_path / capsys.readouterr().out.strip()
        return pt.load(path), path.read_bytes().count(b"\x7fELF") - 1

    both, cubins = build("--target", "cpu", "--target", "cuda")
    assert_same((both.twice(X), host(both.twice(gpu(X)))), (X * 2, X * 2))
    only, more = build("--target", "cuda", "--cuda-arch", "sm_75,sm_86", "--cuda-arch", "sm_120")
    assert (cubins, more) == (4, 6), "two kernels, for dense and for strided input"
    with pytest.raises(pt.BuildError, match="--target cpu"):
        only.twice(X)
    with pytest.raises(pt.BuildError, match="--target cuda"):
        build()[0].twice(gpu(X))
    assert main(["build", str(source), "-o", "x", "--target", "cuda", "--cuda-arch", "sm_99"]) == 1
    assert "sm_99" in capsys.readouterr().err


def test_a_cached_op_needs_no_numba(emulated, tmp_path):
    code = """
    sys.modules.update(dict.fromkeys(sys.argv[1:]))
    print(pt.op("i64[n]")(lambda x: x + 7)(pt.asarray([1], device="cuda")).tolist())
    """
    settings = there(emulated) | {"OPKILN_CACHE_DIR": tmp_path}
    assert "`cuda` extra" in python_error(code, "numba_cuda", **settings)
    assert python(code, **settings) == "[8]"
    assert python(code, "numba_cuda", "numba", "llvmlite", **settings) == "[8]"


def test_doctor(emulated):
    command = os.path.join(os.path.dirname(sys.executable), "opkiln"), "doctor"
    report = output(*command, **there(emulated, devices=2))
    for fact in ("x86-64-v", "linker:", "cache:", "supports CUDA 13.0", "cuda:1, ", "sm_80"):
        assert fact in report
    assert "no CUDA device" in output(*command, **there(emulated, devices=0))
