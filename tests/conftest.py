"""Keeps the tests out of the user's cache, and provides the `mode` and `cuda` fixtures."""

import gc
import os
import random
import shutil
import sys
import tempfile
from collections import defaultdict
from importlib.util import find_spec

import posix_only
import pytest

pytest.register_assert_rewrite("modes")
collect_ignore = posix_only.IGNORED if sys.platform == "win32" else []

#: The cases that one test of a sample keeps, as each CUDA kernel takes most of a second to compile.
SAMPLE = 2
#: The share of the op tests that a sample runs under the emulator, besides those of the contract.
EMULATED_SHARE, CONTRACT = 0.5, "test_semantics"
SIZINGS = ("static", "symbolic")


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case, not a sample")
    parser.addoption("--gpu", action="store_true", help="use the real driver, not the emulator")
    parser.addoption("--kernel-cache", metavar="DIR", help="keep compiled ops between runs")


def pytest_configure(config):
    """Each run starts cold. xdist's workers inherit the folder through the environment."""
    if kept := config.getoption("--kernel-cache"):
        os.environ["OPKILN_CACHE_DIR"] = os.path.abspath(kept)
    elif not hasattr(config, "workerinput"):
        folder = os.environ["OPKILN_CACHE_DIR"] = tempfile.mkdtemp(prefix="opkiln-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_generate_tests(metafunc):
    """`mode` is every way to run a function, and `compiled_mode` every way that traces it."""
    for name in {"mode", "compiled_mode"}.intersection(metafunc.fixturenames):
        from modes import CUDA_MODES, MODES

        whole = metafunc.config.getoption("--exhaustive")
        on_gpu = [mode._replace(budget=None if whole else SAMPLE) for mode in CUDA_MODES]
        chosen = [mode for mode in [*MODES, *on_gpu] if mode.compiled or name == "mode"]
        metafunc.parametrize(name, chosen, ids=str)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if sys.platform == "win32" and (need := posix_only.NEEDS.get(item.originalname)):
            item.add_marker(pytest.mark.skip(reason=f"needs {need}"))
        if _cuda_mode(item) or "cuda" in item.fixturenames:
            item.add_marker("cuda")
    is_by_name = any("::" in argument for argument in config.args)
    if not (config.getoption("--exhaustive") or is_by_name):
        on_cuda = _cuda_sample(items, share=1 if config.getoption("--gpu") else EMULATED_SHARE)
        items[:] = [item for item in items if item in on_cuda or not _cuda_mode(item)]
        items[:] = _sampled([item for item in items if not _is_thinned_out(item)])


def _sampled(items):
    """A test that is marked `sampled` keeps so many cases, spread from its first to its last."""
    groups, dropped = defaultdict(list), set()
    for item in items:
        if mark := item.get_closest_marker("sampled"):
            groups[item.module.__name__, item.originalname, *mark.args].append(item)
    for (*_, count), group in groups.items():
        kept = {group[n * (len(group) - 1) // max(count - 1, 1)] for n in range(count)}
        dropped |= {*group} - kept
    return [item for item in items if item not in dropped]


def _cuda_sample(items, share):
    """One case each of that `share` of the op tests. The contract runs eagerly and compiled."""
    groups = defaultdict(list)
    for item in items:
        if mode := _cuda_mode(item):
            module = item.module.__name__
            groups[module, item.originalname, module == CONTRACT and mode.compiled].append(item)
    return {
        random.Random(str(key)).choice(group)
        for key, group in groups.items()
        if key[0] == CONTRACT or random.Random(key[1]).random() < share
    }


def pytest_collection_finish():
    """Or each full collection would walk all that PyTorch, Numba and the tables hold."""
    gc.freeze()


def _is_thinned_out(item):
    """A row of a table is compiled with either static or symbolic sizes, not both."""
    parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    mode = str(parameters.pop("mode", None) or parameters.pop("compiled_mode", None))
    if not parameters or mode not in SIZINGS or item.module.__name__ == CONTRACT:
        return False
    return mode == random.Random(item.name.replace(mode, "")).choice(SIZINGS)


def _cuda_mode(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    mode = parameters.get("mode") or parameters.get("compiled_mode")
    return mode if getattr(mode, "device", None) == "cuda" else None


@pytest.fixture(autouse=True)
def _cuda_for_cuda_modes(request):
    if _cuda_mode(request.node):
        request.getfixturevalue("cuda")


@pytest.fixture
def cuda(request):
    """Makes CUDA usable. Under the emulator, a fault in any kernel fails the test."""
    if request.config.getoption("--gpu"):
        yield None
        return
    if not find_spec("numba_cuda") or not shutil.which("cc"):
        pytest.skip("the CUDA emulator needs the dev extra and a C compiler")
    import emulator

    emulator.load()
    emulator.reset()
    yield emulator
    faults = [report for report in emulator.reports() if "thread" in report or "a copy" in report]
    emulator.reset()
    assert not faults


@pytest.fixture
def emulated(cuda):
    """The emulator, for a test that needs its settings or its counters."""
    return cuda or pytest.skip("this test needs the emulator")
