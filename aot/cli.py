"""The `opkiln` command."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from ..ir.canonicalise import canonicalise
from ..ir.errors import CHECK_ERRORS, BuildError
from ..ir.printer import print_ir
from . import VERSION, artifact, cache
from .build import Job
from .doctor import report
from .sources import read_ir, read_source
from .targets import DEFAULT_ARCHITECTURES, NAMES, parse_targets

_EXPECTED: tuple[type[Exception], ...] = (*CHECK_ERRORS, BuildError, OSError)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except _EXPECTED as error:
        if _raised_by_user_code(error):
            raise
        print(f"opkiln: error: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("opkiln", description="Compile tensor ops ahead of time.")
    parser.add_argument("--version", action="version", version=f"opkiln {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    build = commands.add_parser(
        "build", help="compile all the ops of a source into one shared object"
    )
    build.add_argument("source", metavar="SOURCE", help="a Python file, a module, or a .mlir file")
    build.add_argument(
        "-o", "--output", metavar="DIR", type=Path, required=True, help="the folder to write to"
    )
    build.add_argument(
        "--target",
        action="append",
        choices=NAMES,
        help="what to compile for; may be repeated (default: cpu)",
    )
    build.add_argument(
        "--cuda-arch",
        action="append",
        default=[],
        metavar="ARCH",
        help="a GPU architecture to embed a cubin for; may be repeated "
        f"(default: {', '.join(DEFAULT_ARCHITECTURES)})",
    )
    build.set_defaults(run=_build)

    opt = commands.add_parser("opt", help="verify an IR file and print its canonical form")
    opt.add_argument("file", metavar="FILE", type=Path)
    opt.set_defaults(run=_opt)

    doctor = commands.add_parser("doctor", help="report what this machine can run and build")
    doctor.set_defaults(run=_doctor)
    return parser


def _build(arguments: argparse.Namespace) -> None:
    targets = parse_targets(arguments.target or ["cpu"], arguments.cuda_arch)
    source = read_source(arguments.source)
    data = Job(source.name, source.funcs, targets, source.docs).build()
    path = arguments.output / (source.name + artifact.SUFFIX)
    arguments.output.mkdir(parents=True, exist_ok=True)
    cache.write_atomically(path, data)
    print(path)


def _opt(arguments: argparse.Namespace) -> None:
    print(print_ir(map(canonicalise, read_ir(arguments.file))), end="")


def _doctor(_: argparse.Namespace) -> None:
    print(*report(), sep="\n")


def _raised_by_user_code(error: BaseException) -> bool:
    """Our own errors say where the fault is. For the user's, only a traceback does."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package != "opkiln" and package not in sys.stdlib_module_names
