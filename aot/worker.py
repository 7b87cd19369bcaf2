"""The compiling subprocess. LLVM ends its process on an error, so it must not be the user's."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from ..codegen.cpu.levels import LEVELS
from ..codegen.llvm.machine import object_code
from ..codegen.pipeline import add_cuda, generate
from ..codegen.runtime.extension import generate_runtime
from ..ir.errors import BuildError
from ..ir.parser import parse_ir
from . import artifact
from .linker import link
from .manifest import CUDA_SUFFIX


def build_artifact(
    text: str, symbols: Sequence[str], manifest: dict[str, Any], in_place: bool
) -> bytes:
    funcs = dict(zip(symbols, parse_ir(text), strict=True))
    module = generate(
        funcs if manifest["levels"] else {}, [LEVELS[name] for name in manifest["levels"]], in_place
    )
    if architectures := manifest["architectures"]:
        add_cuda(
            module, {name + CUDA_SUFFIX: f for name, f in funcs.items()}, architectures, in_place
        )
    module.section(artifact.SECTION, artifact.section(manifest))
    return artifact.seal(link(object_code(str(module))))


def build_runtime() -> bytes:
    return link(object_code(str(generate_runtime())), python=True)


_JOBS: dict[str, Callable[..., bytes]] = {"artifact": build_artifact, "runtime": build_runtime}


def serve() -> None:
    """Answer each pickled `(job, arguments)` with bytes or what went wrong, until input ends."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.setrecursionlimit(10_000)  # Emission recurses along a kernel, whose length fusion bounds.
    while requests.peek(1):
        job, arguments = pickle.load(requests)
        reply: bytes | tuple[str, str]
        try:
            reply = _JOBS[job](*arguments)
        except (BuildError, OSError) as error:
            reply = "environment", str(error)
        except Exception:
            reply = "bug", traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()
