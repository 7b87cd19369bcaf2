"""The `opkiln` command."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..codegen.explain.words import printable
from ..ir.canonicalise import canonicalise
from ..ir.errors import BuildError
from ..ir.printer import print_ir
from ..ir.systems import SYSTEMS
from . import VERSION, settings
from .building import cache
from .building.outputs import write_outputs
from .building.reporting import reporting_errors
from .building.sources import is_model, read_ir, read_model, read_op, read_source
from .building.summaries import call_text, declared_overloads
from .building.targets import DEFAULT_ARCHITECTURES, NAMES, parse_targets
from .doctor import describe_cache, report
from .explain import STAGES, TARGETS, explain
from .format import artifact


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A path need not be valid in any encoding.
        encoding = "utf-8" if sys.platform == "win32" else None  # A code page holds few of them.
        sys.stdout.reconfigure(encoding=encoding, errors="surrogateescape")
    arguments = _parser().parse_args(argv)
    return reporting_errors(arguments.run, arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("opkiln", description="Compile tensor ops ahead of time.")
    parser.add_argument("--version", action="version", version=f"opkiln {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    build = commands.add_parser(
        "build", help="compile all the ops of a source into one shared object"
    )
    build.add_argument(
        "source",
        metavar="SOURCE",
        help="a module, a .py, .mlir or .onnx file, or a pyproject.toml with [tool.opkiln]",
    )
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
    build.add_argument(
        "--standalone", action="store_true", help="write an extension module that needs only NumPy"
    )
    build.add_argument(
        "--header", action="store_true", help="also write a header for C and C++ programs"
    )
    _add_size(build, "for an ONNX model: the value of a named dim, which is otherwise symbolic")
    build.add_argument(
        "--root",
        metavar="DIR",
        type=Path,
        help="for a pyproject.toml: the folder of its packages, relative to it (default: src or .)",
    )
    build.add_argument(
        "--depfile",
        metavar="FILE",
        type=Path,
        help="for a pyproject.toml: list the files that the build ran, as a rule for make",
    )
    build.set_defaults(run=_build)

    wheels = commands.add_parser("wheels", help="build a project's wheel for each platform")
    wheels.add_argument(
        "project", metavar="PROJECT", type=Path, help="the folder of its pyproject.toml"
    )
    wheels.add_argument(
        "-o", "--output", metavar="DIR", type=Path, required=True, help="the folder to write to"
    )
    wheels.add_argument(
        "--target",
        action="append",
        default=[],
        choices=SYSTEMS,
        help="a platform; may be repeated (default: all that the project can run on)",
    )
    wheels.set_defaults(run=_wheels)

    opt = commands.add_parser("opt", help="verify an IR file and print its canonical form")
    opt.add_argument("file", metavar="FILE", type=Path)
    opt.set_defaults(run=_opt)

    explaining = commands.add_parser("explain", help="show an op's kernels, and why they are so")
    explaining.add_argument(
        "op", metavar="SOURCE:OP", help="a source as for build and an op in it, or an .onnx file"
    )
    explaining.add_argument(
        "--stage",
        nargs="?",
        const="all",
        choices=(*STAGES, "all"),
        help="print the op at this level of the compiler; alone, at each level",
    )
    explaining.add_argument(
        "--svg",
        nargs="?",
        const="-",
        metavar="FILE",
        help="draw the graph with its kernels; with no FILE, to standard output",
    )
    explaining.add_argument(
        "--target", choices=TARGETS, default="cpu", help="what to compile for (default: this CPU)"
    )
    _add_size(explaining, "the value of a symbolic size, for bytes and threads")
    explaining.set_defaults(run=_explain)

    inspect = commands.add_parser("inspect", help="list an artifact's ops, targets and versions")
    inspect.add_argument("file", metavar="FILE", type=Path)
    inspect.set_defaults(run=_inspect)

    caching = commands.add_parser("cache", help="show the cache, shrink it to its cap, or empty it")
    caching.add_argument("action", choices=["info", "prune", "clear"])
    caching.set_defaults(run=_cache)

    doctor = commands.add_parser("doctor", help="report what this machine can run and build")
    doctor.set_defaults(run=_doctor)
    return parser


def _add_size(command: argparse.ArgumentParser, purpose: str) -> None:
    options: dict[str, Any] = {
        "action": "append",
        "default": [],
        "type": _size,
        "metavar": "NAME=N",
    }
    command.add_argument("--size", help=f"{purpose}; may be repeated", **options)


def _build(arguments: argparse.Namespace) -> None:
    if arguments.size and not is_model(arguments.source):
        raise ValueError("--size is only for building an ONNX model")
    if Path(arguments.source).name == "pyproject.toml":
        _build_project(arguments)
        return
    if arguments.root or arguments.depfile:
        raise ValueError("--root and --depfile are only for building a pyproject.toml")
    targets = parse_targets(arguments.target or ["cpu"], arguments.cuda_arch)
    if is_model(arguments.source):
        source = read_model(arguments.source, dict(arguments.size))
        if arguments.standalone:  # The op's name is an identifier, as a module's must be.
            source = source._replace(name=source.funcs[0].name)
    else:
        source = read_source(arguments.source)
    options = {"standalone": arguments.standalone, "header": arguments.header}
    stem = source.name.rpartition(".")[2] if arguments.standalone else source.name
    print(*write_outputs(source, arguments.output, stem, targets, **options), sep="\n")


def _build_project(arguments: argparse.Namespace) -> None:
    from .plugins.for_others import prebuild_into

    if arguments.target or arguments.cuda_arch or arguments.standalone or arguments.header:
        raise ValueError(
            "[tool.opkiln] says what to build for a pyproject.toml, so it takes no --target, "
            "--cuda-arch, --standalone or --header"
        )
    pyproject = Path(arguments.source)
    print(*prebuild_into(pyproject, arguments.root, arguments.output, arguments.depfile), sep="\n")


def _wheels(arguments: argparse.Namespace) -> None:
    from .plugins.wheels import build_wheels

    for wheel in build_wheels(arguments.project, arguments.output, arguments.target):
        print(wheel, flush=True)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    try:
        return name.strip(), int(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected such as n=1000, got {text!r}") from None


def _explain(arguments: argparse.Namespace) -> None:
    sizes = dict(arguments.size)
    if is_model(arguments.op):
        funcs, sizes = read_model(arguments.op, sizes).funcs, {}
    else:
        funcs = read_op(arguments.op)
    show = partial(explain, funcs, target=arguments.target, sizes=sizes)
    if arguments.svg == "-" and arguments.stage:
        raise ValueError("--stage and --svg cannot both go to standard output; give --svg a FILE")
    if arguments.svg or not arguments.stage:
        explanation = show(None)
        if arguments.svg not in (None, "-"):
            Path(arguments.svg).write_text(explanation.svg or "", "utf-8")
        if not arguments.stage:
            print(explanation.svg if arguments.svg == "-" else explanation, end="")
    if arguments.stage == "all":
        for stage in STAGES:
            try:
                text: str = show(stage)
            except BuildError as error:  # What this machine can show is still worth seeing.
                text = f"{error}\n"
            print(f"==== {stage} ====\n{text}")
    elif arguments.stage:
        print(show(arguments.stage), end="")


def _inspect(arguments: argparse.Namespace) -> None:
    verified, _ = artifact.read(arguments.file)
    print(*map(printable, _summary(verified)), sep="\n")


def _summary(verified: artifact.Verified) -> Iterator[str]:
    manifest = verified.manifest
    gpus = [*manifest["architectures"], "PTX"] if manifest["architectures"] else []
    yield f"name:     {manifest['name']}"
    yield f"built by: opkiln {manifest['opkiln']}"
    yield f"runtime:  version {verified.oldest_runtime} or later"
    yield f"targets:  {manifest['system']}: {', '.join([*manifest['levels'], *gpus])}"
    if weights := manifest.get("weights"):
        yield f"weights:  {weights:,} bytes"
    for name, op in manifest["ops"].items():
        for entry, takes_axis in declared_overloads(op["overloads"]):
            yield call_text(name, entry, takes_axis) + "; has a backward pass" * (
                "gradient" in entry
            )


def _cache(arguments: argparse.Namespace) -> None:
    if arguments.action != "info":
        removed = cache.prune(0 if arguments.action == "clear" else settings.cache_limit())
        print(f"removed {len(removed)} entries, {sum(removed) / 1e6:.1f} MB")
    print(describe_cache())


def _opt(arguments: argparse.Namespace) -> None:
    print(print_ir(map(canonicalise, read_ir(arguments.file))), end="")


def _doctor(_: argparse.Namespace) -> None:
    print(*report(), sep="\n")
