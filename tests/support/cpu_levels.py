"""One artifact with kernels for several CPU levels, and a way to run each in one process."""

import os
import tempfile
from contextlib import contextmanager
from unittest import mock

from opkiln.aot import settings
from opkiln.aot.building import compiler, worker
from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.runtime import CPU_LEVEL, native
from opkiln.codegen.cpu import tuning
from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.llvm import Module
from opkiln.pytensor.eager import tapes

#: "wide" is the code of x86-64-v4, which LLVM splits to fit a CPU with only v3. Its number is below
#: all others, so that such a CPU can choose it.
_NUMBERS = {f"v{n}": n for n in range(2, CPU_LEVEL + 1)} | ({"wide": 1} if CPU_LEVEL == 3 else {})
CPU_ENGINES = list(_NUMBERS)
_STREAMED_BYTES = 1 << 15


def compiled(funcs, engines):
    targets = this_cpu()
    if targets.system.startswith("x86_64"):
        names = (f"x86-64-{engine.replace('wide', 'v4')}" for engine in engines)
        targets = targets._replace(levels=tuple(names))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, _v4_on_v3():
        with mock.patch.dict(os.environ, OPKILN_CACHE_DIR=cache):
            return Job("chains", funcs, targets).load()


def in_this_process(what, job, *arguments):
    """In place of `compiler.run`, so that the compiler sees what a test has patched."""
    return worker._JOBS[job](*arguments)


@contextmanager
def _v4_on_v3():
    if "wide" not in _NUMBERS:
        yield
        return
    wide = LEVELS["x86-64-v4"]._replace(number=_NUMBERS["wide"], pair_sums=())
    attributes = Module.cpu_attributes
    with (
        mock.patch.object(compiler, "run", in_this_process),
        mock.patch.dict(LEVELS, {wide.name: wide}),
        mock.patch.object(
            Module, "cpu_attributes", lambda self, cpu: attributes(self, cpu.replace("v4", "v3"))
        ),
    ):
        yield


@contextmanager
def at_level(engine):
    """As `OPKILN_CPU` does for a whole process."""
    with (
        mock.patch.object(settings, "highest_level", return_value=_NUMBERS[engine]),
        mock.patch.dict(settings.LEVELS, wide=1),
    ):
        assert settings.start_runtime(native) == _NUMBERS[engine]
    try:
        yield
    finally:
        settings.start_runtime(native)


@contextmanager
def stream_small_results():
    """Only results of many megabytes go past the cache, which would be too slow to fuzz."""
    apply = native.apply

    def streaming_apply(kernel, cost, _, out, *operands):
        apply(kernel, cost, out.nbytes >= _STREAMED_BYTES, out, *operands)

    with (
        mock.patch.dict(LEVELS, {name: _with_small_caches(x) for name, x in LEVELS.items()}),
        mock.patch.object(tuning, "streamed_bytes", return_value=_STREAMED_BYTES),
        mock.patch.object(native, "apply", streaming_apply),
        mock.patch.dict(tapes.programs, clear=True),
    ):
        yield


def _with_small_caches(level):
    return level._replace(caches=level.caches._replace(least_streamed_bytes=_STREAMED_BYTES))
