"""The compiling subprocess. LLVM ends its process on an error, so it must not be the user's."""

from __future__ import annotations

import json
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from errno import ENOMEM
from functools import cache
from pathlib import Path
from typing import Any, assert_never

from ...codegen.cpu.levels import LEVELS
from ...codegen.cpu.routines.dense_rows import define_dense_rows
from ...codegen.cpu.routines.library import Instance, instances_in
from ...codegen.llvm import Module
from ...codegen.llvm.machine import object_code
from ...codegen.pipeline import add_cpu, add_cuda
from ...codegen.runtime.defaults import define_defaults
from ...codegen.runtime.extension import define_runtime, define_standalone
from ...ir.blobs import Folder
from ...ir.errors import BuildError
from ...ir.graph import Func
from ...ir.parser import parse_ir
from ...ir.systems import SYSTEMS, ElfFormat, MachOFormat, PeFormat, System
from ..format import artifact
from . import progress, standalone
from .compiler import ExplainRequest
from .embedding import Weights
from .linker import link
from .manifest import CUDA_SUFFIX, defaults_symbol
from .targets import Targets


def build_object(
    texts: Mapping[str, str], targets: Targets, in_place: bool, any_layout: bool, folder: Folder
) -> bytes:
    """`texts` has the IR of each function, by its symbol.

    `folder` has the blobs that they name, and gets those that the object reads.
    """
    progress.report("(planning kernels)")
    module, funcs = Module(SYSTEMS[targets.system]), _parsed(texts, folder)
    if targets.levels:
        add_cpu(module, funcs, [LEVELS[name] for name in targets.levels], in_place, any_layout)
    if targets.architectures:
        on_gpu = {symbol + CUDA_SUFFIX: func for symbol, func in funcs.items()}
        add_cuda(module, on_gpu, targets.architectures, in_place)
    for array in module.blobs.values():
        folder.put(array)
    progress.report("(generating machine code)")
    return object_code(str(module))


def _parsed(texts: Mapping[str, str], folder: Folder) -> dict[str, Func]:
    return {symbol: parse_ir(text, folder=folder)[0] for symbol, text in texts.items()}


def build_artifact(
    objects: Sequence[bytes], manifest: dict[str, Any], runtime: str, folder: Folder
) -> bytes | Path:
    """One with weights is a file in `folder`."""
    progress.report("(linking)")
    system, name = SYSTEMS[manifest["system"]], manifest["name"]
    module, weights = Module(system), Weights(objects, folder)
    manifest = manifest | ({"weights": weights.size} if weights.size else {})
    module.section(artifact.SYMBOL, artifact.section(manifest))
    if runtime == "c":
        define_defaults(module, defaults_symbol(name))
    elif runtime == "python":
        define_standalone(module, name.rpartition(".")[2], *standalone.start_up_code(manifest))
    objects = [*objects, object_code(str(module)), _shared_code(system)]
    objects += _library_code(objects, system)
    if weights.size:
        return weights.link(objects, system, runtime == "python", name)
    linked = link(objects, system, runtime == "python", name)
    match system.format:
        case ElfFormat() | PeFormat():
            return artifact.seal(linked)
        case MachOFormat():
            return linked  # Our loader never reads one.
        case other:
            assert_never(other)


@cache
def _shared_code(system: System) -> bytes:
    define_dense_rows(module := Module(system))
    return object_code(str(module))


def _library_code(objects: Sequence[bytes], system: System) -> list[bytes]:
    """The library's functions that `objects` call, and those that they call in turn."""
    found: dict[Instance, bytes] = {}
    unread = list(objects)
    while unread:
        for instance in instances_in(unread.pop()):
            if instance not in found:
                found[instance] = _instance_code(instance, system)
                unread.append(found[instance])
    return [*found.values()]


@cache
def _instance_code(instance: Instance, system: System) -> bytes:
    instance.define(module := Module(system))
    return object_code(str(module))


def build_runtime(system: str) -> bytes:
    define_runtime(module := Module(SYSTEMS[system]))
    return link([object_code(str(module))], module.system, python=True)


def build_explanation(request: ExplainRequest, folder: Folder) -> bytes:
    """The text and the picture, as JSON."""
    from ...codegen.explain import machines, picture, report, stages, text

    funcs = _parsed(request.texts, folder)
    level = request.level and LEVELS[request.level]
    machine = machines.Cpu(level, request.threads) if level else machines.Gpu()
    if request.stage:
        printed = stages.print_stage(request.stage, funcs, machine, SYSTEMS[request.system])
        return json.dumps([printed, None]).encode()
    reports = [report.report(f, machine, request.sizes, request.source) for f in funcs.values()]
    return json.dumps(["\n".join(map(text.as_text, reports)), picture.as_svg(reports)]).encode()


_JOBS: dict[str, Callable[..., bytes | Path]] = {
    "object": build_object,
    "artifact": build_artifact,
    "runtime": build_runtime,
    "explanation": build_explanation,
}


def serve() -> None:
    """Answer each pickled `(job, arguments)` with a result or what went wrong, until input ends.

    Each string before that is a stage of the job.
    """
    if sys.platform == "win32":  # Its main thread has a quarter of the stack that Linux gives.
        threading.stack_size(16 << 20)
        (server := threading.Thread(target=_answer_all)).start()
        server.join()
    else:
        import resource

        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # Each big blob holds one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        _answer_all()


def _answer_all() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.setrecursionlimit(10_000)  # Emission recurses along a kernel, whose length fusion bounds.

    def send(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    progress.listener.set(send)
    while requests.peek(1):
        job, arguments = pickle.load(requests)
        reply: bytes | Path | tuple[str, str]
        try:
            reply = _JOBS[job](*arguments)
        except (BuildError, MemoryError, OSError) as error:
            lacks_memory = isinstance(error, MemoryError) or getattr(error, "errno", 0) == ENOMEM
            reply = "memory" if lacks_memory else "environment", str(error)
        except Exception:
            reply = "bug", traceback.format_exc()
        send(reply)
