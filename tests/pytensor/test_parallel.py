"""Ops in other processes: Dask, multiprocessing and joblib."""

import pickle
import re
import sys

import numpy as np
import pytest
from folders import ROOT
from processes import output, python, write_module

import opkiln.pytensor as pt

da = pytest.importorskip("dask.array")
tokenize = pytest.importorskip("dask.base").tokenize

X = np.random.default_rng(0).integers(-9, 9, (60, 8)).astype(np.float32)
#: Each process that has this on its path fails to import the compiler.
NO_COMPILER = "raise ModuleNotFoundError('No module named llvmlite', name='llvmlite')"
#: Starts each script that makes a cluster, and so each of its workers.
LOOPBACK_ONLY = """
import sys

def refuse_other_hosts(event, arguments):
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        assert arguments[1][0] == "127.0.0.1", arguments

sys.addaudithook(refuse_other_hosts)
"""
OPS = """
def scaled(factor):
    return pt.op("f32[n, m]")(lambda x: x * factor)

steps = pt.op("f32[n, m]")(lambda x: pt.concat([x[1:], x[-1:]]) - x)
x = np.random.default_rng(0).integers(-9, 9, (60, 8)).astype(np.float32)
"""
names = {"pt": pt, "np": np}
exec(OPS, names)
scaled, steps = names["scaled"], names["steps"]


def test_dask_infers_the_result_of_an_op():
    count = pt.op("f32[n, m], f32")(lambda x, least: (x >= least).sum(axis=1))
    for op in count, pickle.loads(pickle.dumps(count)):
        counts = da.from_array(X, (16, 8)).map_blocks(op, least=2, drop_axis=1)
        assert (type(counts._meta), counts.dtype) == (np.ndarray, np.int64)
        np.testing.assert_array_equal(counts.compute(), (X >= 2).sum(axis=1), strict=True)


def test_a_fixed_size_needs_a_dtype():
    op, blocks = pt.op("f32[n, 8]")(lambda x: x > 0), da.from_array(X, (16, 8))
    with pytest.raises(ValueError, match=r"(?s)specify the dtype.*x must be f32\[n, 8\]"):
        blocks.map_blocks(op)
    np.testing.assert_array_equal(blocks.map_blocks(op, dtype=bool).compute(), X > 0, strict=True)


def test_tokens_follow_what_an_op_computes(monkeypatch):
    def token(x):
        return tokenize(x, ensure_deterministic=True)

    assert token(pickle.loads(pickle.dumps(scaled(3)))) == token(scaled(3))
    monkeypatch.setenv("OPKILN_JIT", "0")  # A token needs no compiling.
    assert token(scaled(5)) == token(scaled(5)) != token(scaled(6))
    assert token(pt.asarray(X)) == token(pt.asarray(X.copy())) != token(pt.asarray(X + 1))
    elsewhere = python(f"{OPS}\nfrom dask.base import tokenize; print(tokenize(scaled(5)))")
    assert elsewhere == token(scaled(5))


def test_a_cluster_whose_workers_have_no_compiler(tmp_path):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "llvmlite.py").write_text(NO_COMPILER)
    code = """
import dask.array as da
from dask.distributed import Client, LocalCluster

def block_the_compiler():
    sys.path.insert(0, "blocked")

def state():
    try:
        import llvmlite
    except ImportError:
        return os.getpid(), pt.get_num_threads(), "opkiln.pytensor.tracing.tracer" in sys.modules

if __name__ == "__main__":
    place = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    alone = {"env": {"OPKILN_CACHE_DIR": os.path.abspath("unused")}, "local_directory": "."}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **place, **alone) as cluster,
        Client(cluster) as client,
    ):
        client.run(block_the_compiler)
        tripled = da.from_array(x, (8, 4)).map_blocks(scaled(3))
        result = tripled.map_overlap(steps, depth={0: 1}, boundary="none").compute()
        expected = np.diff(x * 3, axis=0, append=x[-1:] * 3)
        np.testing.assert_array_equal(result, expected, strict=True)
        for worker in cluster.scheduler.workers:
            tensor = client.submit(scaled(3), pt.asarray(x), workers=[worker], pure=False).result()
            assert isinstance(tensor, pt.Tensor) and tensor.tolist() == (x * 3).tolist()
        pids, *others = zip(*client.run(state).values())
        print(len({*pids} - {os.getpid()}), *others, os.path.exists("unused"))
"""
    script = write_module(tmp_path / "cluster.py", LOOPBACK_ONLY + OPS + code)
    assert output(sys.executable, script, cwd=tmp_path) == "2 (1, 1) (False, False) False"


def test_every_start_method_and_joblib(tmp_path):
    code = """
import joblib, multiprocessing

def check(results):
    assert all(isinstance(y, pt.Tensor) for y in results)
    print(np.array_equal(np.concatenate([y.numpy() for y in results]), x * 3), end=" ")

if __name__ == "__main__":
    blocks = list(map(pt.asarray, np.split(x, 4)))
    for method in "fork", "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(1) as pool:
            check(pool.map(scaled(3), blocks))
    with joblib.Parallel(n_jobs=2) as parallel:
        check(parallel(joblib.delayed(scaled(3))(block) for block in blocks))
        share = max(joblib.cpu_count() // 2, 1)
        print(parallel([joblib.delayed(pt.get_num_threads)()]) == [share])
"""
    script = write_module(tmp_path / "pools.py", OPS + code)
    assert output(sys.executable, script, cwd=tmp_path).split() == ["True"] * 5


def test_the_manual(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/parallel.md").read_text(), re.DOTALL)
    (script := tmp_path / "manual.py").write_text(
        "\n".join([LOOPBACK_ONLY, *blocks, "print(__name__)"])
    )
    assert "__main__" in output(sys.executable, script, cwd=tmp_path).split()
