"""Hands jobs to compiling subprocesses, and keeps idle ones so that the next job starts at once."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...ir import blobs
from ...ir.definition import Trait
from ...ir.errors import BuildError, InternalError
from ...ir.graph import Func, nested
from . import progress

#: A worker's replies follow this line. What precedes it was printed by Python's start-up hooks.
_READY = b"opkiln is ready\n"
#: The last words of LLVM, the C++ library, the dynamic loader, OpenBLAS and Python.
_NO_MEMORY = "out of memory|bad_alloc|failed to map segment|(?i:memory allocation)|MemoryError"
_SIGKILL = 9
#: So that Ctrl-C reaches us alone, and we stop the worker.
if sys.platform == "win32":
    _APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}
else:
    _APART: dict[str, Any] = {"start_new_session": True}

_idle: list[_Worker] = []


class ExplainRequest(NamedTuple):
    """What the worker needs to explain an op."""

    #: The IR of each overload, by its symbol.
    texts: dict[str, str]
    stage: str | None
    system: str
    #: None for a GPU.
    level: str | None
    threads: int
    sizes: dict[str, int]
    #: Only this process has the source of a notebook's cells.
    source: dict[tuple[str, int], str]


@contextlib.contextmanager
def sharing_blobs(what: str, funcs: Iterable[Func]) -> Iterator[blobs.Folder]:
    """A temporary folder with their blobs, for the jobs that build `what`."""
    with contextlib.ExitStack() as stack:
        try:
            temporary = tempfile.TemporaryDirectory(prefix="opkiln-", ignore_cleanup_errors=True)
            folder = blobs.Folder(Path(stack.enter_context(temporary)))
            for op in (op for func in funcs for op in nested(func.operations)):
                if op.has(Trait.CONSTANT) and blobs.is_blob(op["value"]):
                    folder.put(op["value"])
        except OSError as error:
            raise BuildError(f"cannot build {what} in the temporary folder: {error}") from None
        yield folder


def run(what: str, job: str, *arguments: Any) -> Any:
    """Run one of the jobs in `worker`. `what` names the thing being built, for errors."""
    if find_spec("llvmlite") is None:
        raise BuildError(
            f"{what} is not prebuilt or cached, and compiling needs opkiln's `compile` extra "
            "(opkiln[compile]), which brings llvmlite"
        )
    try:
        worker = _take_idle() or _Worker()
    except OSError as error:
        raise BuildError(f"cannot start the compiler to build {what}: {error}") from None
    try:
        reply = worker.ask((job, arguments))
    except (OSError, EOFError, pickle.UnpicklingError):
        raise _cause_of_death(worker, what) from None
    except BaseException:
        worker.stop()
        raise
    _idle.append(worker)
    if not isinstance(reply, tuple):
        return reply
    kind, cause = reply
    if kind == "memory":
        raise MemoryError(f"there is not enough memory to build {what}. {cause}".strip())
    if kind == "environment":
        raise BuildError(f"cannot build {what}: {cause}")
    raise InternalError(f"a bug in opkiln stopped it from building {what}:\n{cause}")


def _cause_of_death(worker: _Worker, what: str) -> Exception:
    with contextlib.suppress(subprocess.TimeoutExpired):
        worker.process.wait(timeout=1)
    was_killed, ending = worker.process.returncode == -_SIGKILL, worker.stop()
    if re.search(_NO_MEMORY, ending):
        return MemoryError(f"there is not enough memory to build {what}: {ending.splitlines()[-1]}")
    if was_killed and "LLVM ERROR" not in ending:
        return MemoryError(
            f"the compiler was killed while building {what}, most likely for want of memory"
        )
    return InternalError(f"the compiler died while building {what}: {ending}")


class _Worker:
    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        # Not every entry is a file's name: an editable install adds a token for its path hook.
        paths = [
            os.path.abspath(path) if os.path.exists(path) else path
            for path in sys.path
            if path and isinstance(path, str)
        ]
        start = (
            f"import sys; sys.path[:] = {paths!a}; from {__package__}.worker import serve; "
            f"print(flush=True); import os; os.write(1, {_READY!r}); serve()"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            **_APART,
        )
        self._ready = False

    def ask(self, request: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        if not self._ready and _READY not in self.process.stdout:
            raise EOFError
        self._ready = True
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        while isinstance(reply := _receive(self.process.stdout), str):
            progress.report(reply)
        return reply

    def stop(self) -> str:
        """End the process, and say how it ended."""
        with self._errors, contextlib.suppress(OSError), self.process:
            self.process.kill()
            self._errors.seek(0)
            output = self._errors.read().decode(errors="replace").strip()
        return f"{output[-2000:]} (exit status {self.process.wait()})"


def _receive(pipe: IO[bytes]) -> Any:
    """On Windows, Ctrl-C ends neither a read nor a wait, so we wait a moment at a time."""
    if sys.platform != "win32":
        return pickle.load(pipe)
    reply = Future[Any]()

    def read() -> None:
        try:
            reply.set_result(pickle.load(pipe))
        except Exception as error:
            reply.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    while not wait([reply], timeout=0.1).done:
        pass
    return reply.result()


def _take_idle() -> _Worker | None:
    with contextlib.suppress(IndexError):
        while True:
            worker = _idle.pop()
            if worker.process.poll() is None:
                return worker
            worker.stop()
    return None


@atexit.register
def _stop_idle() -> None:
    while worker := _take_idle():
        worker.stop()


#: A forked child must neither use nor finalise its parent's workers.
_inherited: list[_Worker] = []


def _disown() -> None:
    _inherited.extend(_idle)
    _idle.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
