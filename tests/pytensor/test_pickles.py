"""Pickles of ops, loaded ops and Tensors."""

import copy
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
from folders import STORED
from processes import python, write_module

import opkiln.pytensor as pt
from opkiln.aot import installed, settings
from opkiln.aot.building.build import Job
from opkiln.aot.building.sources import read_source
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.format import artifact, files
from opkiln.aot.format.artifact import SUFFIX
from opkiln.pytensor import pickles

SAMPLE = STORED / "pickle-1.pickle"
X = np.arange(-3, 40, dtype=np.float32)
WEIGHTS = np.float32([1, 2, 3])


@pt.op("f32[n], f32", "i64[n], i64")
def weighted(x, shift):
    """Three weights for each element, and the positive elements."""
    return (x[:, None] + shift) * WEIGHTS, x[x > 0]


def check(op):
    for x, shift in (X, 0.5), (X.astype(np.int64), 2):
        table, positive = op(x, shift=shift)
        np.testing.assert_array_equal(table, (x[:, None] + shift) * WEIGHTS, strict=True)
        np.testing.assert_array_equal(positive, x[x > 0], strict=True)
    assert isinstance(op(pt.asarray(X), 1)[0], pt.Tensor)
    with pytest.raises(TypeError, match=r"weighted: x must be f32\[n\] or i64\[n\], got f64"):
        op(np.ones(2), 1)


def again(x, protocol=None):
    return pickle.loads(pickle.dumps(x, protocol))


@pytest.fixture(scope="module")
def machine_code():
    (data,) = (field for field in weighted.__reduce__()[1] if isinstance(field, bytes))
    return data


@pytest.mark.parametrize("protocol", [0, 2, pickle.HIGHEST_PROTOCOL])
def test_an_op_comes_back_as_a_loaded_op(protocol):
    loaded = again(weighted, protocol)
    assert (repr(loaded), loaded.__doc__) == (repr(weighted), weighted.__doc__)
    check(loaded)
    check(again(loaded, protocol))


def test_an_op_carries_every_level(machine_code):
    levels = artifact.verify(machine_code, "").manifest["levels"]
    assert levels == (list(settings.LEVELS) if "x86" in settings.system() else ["armv8-a"])


def test_loaded_kernels_outlive_their_file(machine_code, tmp_path):
    (path := tmp_path / f"ops{SUFFIX}").write_bytes(machine_code)
    kernels = pt.load(path)
    files.remove(path)
    check(again(kernels).weighted)
    check(again(kernels.weighted))
    check(copy.copy(kernels).weighted)


def test_the_receiver_needs_no_compiler_source_cache_or_recent_cpu(tmp_path):
    (path := tmp_path / "op").write_bytes(pickle.dumps(weighted))
    code = """
    import pickle
    table, _ = pickle.load(open(sys.argv[1], "rb"))(np.float32([1, 2]), 1)
    compiler = ("llvmlite", "opkiln.codegen", "opkiln.aot.building", "opkiln.pytensor.tracing")
    print(table.tolist(), [name for name in compiler if name in sys.modules])
    """
    options = {"OPKILN_JIT": 0, "OPKILN_CPU": "x86-64-v2", "OPKILN_CACHE_DIR": tmp_path / "cache"}
    assert python(code, path, **options) == "[[2.0, 4.0, 6.0], [3.0, 6.0, 9.0]] []"
    assert not (tmp_path / "cache").exists()


def test_a_prebuilt_op_pickles_with_its_artifact_and_is_not_traced(tmp_path):
    module = write_module(tmp_path / "ops.py", "twice = pt.op('f32[n]')(lambda x: x * 2)")
    funcs, sources = read_source(str(module)).funcs, {"ops.py": installed.digest(module)}
    job = Job("ops", funcs, this_cpu(), sources=sources)
    (tmp_path / f"ops{SUFFIX}").write_bytes(job.build())
    code = """
    import ops, pickle
    loaded = pickle.loads(data := pickle.dumps(ops.twice))
    assert open(sys.argv[1], "rb").read() in data
    assert loaded.__dask_tokenize__() == ops.twice.__dask_tokenize__()
    print(loaded(np.float32([4])), "opkiln.pytensor.tracing.tracer" in sys.modules)
    """
    assert python(code, f"ops{SUFFIX}", cwd=tmp_path, OPKILN_JIT=0) == "[8.] False"


def test_many_pickles_load_one_library():
    def mapped():
        return Path("/proc/self/maps").read_bytes().count(artifact.SUFFIX.encode())

    again(weighted)
    before = mapped()
    ops = [again(weighted) for _ in range(100)]
    assert mapped() == before
    check(ops[-1])


def test_pickling_compiles_only_where_that_is_allowed(monkeypatch):
    monkeypatch.setenv("OPKILN_JIT", "0")
    with pytest.raises(pt.BuildError, match="OPKILN_JIT=0"):
        pickle.dumps(pt.op("f32[n]")(lambda x: x * 8191.25))


def test_a_copy_of_an_op_is_the_op():
    assert copy.copy(weighted) is copy.deepcopy({0: weighted})[0] is weighted


def test_damaged_code_is_refused(machine_code):
    data = bytearray(pickle.dumps(weighted))
    data[data.index(machine_code) + len(machine_code) // 2] ^= 1
    with pytest.raises(pt.ArtifactError, match="cannot load a pickle: it is damaged"):
        pickle.loads(data)


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(pickles, "VERSION", 99)
        data = pickle.dumps(pt.asarray(X))
    with pytest.raises(pickle.UnpicklingError, match=r"version 99.*upgrade opkiln"):
        pickle.loads(data)


def test_a_tensor_can_travel_out_of_band():
    buffers = []
    data = pickle.dumps(pt.asarray(X), 5, buffer_callback=buffers.append)
    assert np.shares_memory(pickle.loads(data, buffers=buffers).numpy(), X)


def test_an_op_that_has_run_on_a_gpu_carries_that_code_too(cuda):
    op, x = pt.op("f32[n]")(lambda x: x * 3), pt.asarray(X).to("cuda")
    op(x)
    loaded = again(op)
    assert loaded(x).device == "cuda:0"
    assert loaded(x).tolist() == loaded(X).tolist() == (X * 3).tolist()


@pytest.mark.skipif(settings.system() != "x86_64-linux", reason="it holds x86-64 code")
def test_the_stored_pickle():
    """Written by 0.1.0. Never write it again: add a file for a new version."""
    op, kernels, tensor = pickle.loads(SAMPLE.read_bytes())
    check(op)
    check(kernels.weighted)
    assert isinstance(tensor, pt.Tensor)
    np.testing.assert_array_equal(tensor.numpy(), X[::-2], strict=True)


def test_stored_functions_methods_and_results():
    """Written by 0.1.0, whose modules have moved since. A new process has imported none of them."""
    code = """
    import pickle
    names, methods, results, info = pickle.load(open(sys.argv[1], "rb"))
    assert all(x is getattr(pt, name) for name, x in names.items())
    assert all(x is getattr(pt.Tensor, name) for name, x in methods.items())
    x = pt.asarray([3, 1, 3])
    uniques = [pt.unique_all(x), pt.unique_counts(x), pt.unique_inverse(x)]
    now = [pt.topk(x, 2), *uniques, pt.finfo(pt.float32), pt.iinfo(pt.int8)]
    assert [(type(x), repr(x)) for x in results] == [(type(x), repr(x)) for x in now]
    assert type(info) is pt.__array_namespace_info__
    print(len(names), len(methods))
    """
    assert python(code, STORED / "pickle-1-names.pickle") == "158 49"


def test_functions_pickle_by_their_public_path():
    for name in pt.__all__:
        if inspect.isfunction(function := getattr(pt, name)):
            assert again(function) is function
            assert b"functions" not in pickle.dumps(function)
            assert "def " in inspect.getsource(function)


def test_classes_are_where_new_pickles_say():
    """To move one of these, add its present module to those that `pickles` redirects."""
    x = pt.asarray([1])
    results = [pt.topk(x, 1), pt.unique_all(x), pt.finfo(pt.float32), pt.__array_namespace_info__()]
    modules = [type(x).__module__.removeprefix("opkiln.pytensor.functions.") for x in results]
    assert modules == ["sorting", "sets", "inspection", "inspection"]
