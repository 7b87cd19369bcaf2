"""`@pt.op` and `pt.load`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..aot.arguments import is_on_gpu
from ..ir.errors import BuildError, Location
from ..ir.signature import parse_signature
from ..ir.types import TensorType
from .core.operands import holds_traced
from .pickles import TENSORS

if TYPE_CHECKING:
    from ..aot.building.build import Job
    from ..aot.calls import CompiledOp
    from ..aot.explain import Explanation
    from ..aot.loader import Kernels, Library
    from ..ir.graph import Func


def op(*signatures: str) -> Callable[[Callable[..., Any]], Op]:
    """Compile a function for each of `signatures`, such as `"f32[n, 768], f32[768], f64"`.

    `f32[n, 768]` is a tensor, in which a name is a symbolic size. `f32[]` is a 0-d tensor, and
    `f64` a Python number. The function is traced at its first call, and compiled unless the cache
    has it.
    """
    if not signatures or callable(signatures[0]):
        raise TypeError('pt.op needs at least one signature, as in @pt.op("f32[n], f32[n]")')
    return lambda function: Op(function, signatures)


def load(path: str | os.PathLike[str]) -> Kernels:
    """The ops in a file that `opkiln build` wrote, or in the only such file of a folder."""
    from ..aot import loader

    return loader.load(path, TENSORS)


class Op:
    """A function that runs as machine code. Call it as the function, or with `out=` as well."""

    # `__call__` is a slot, and comes to hold a native function, so no Python frame lies between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], signatures: Sequence[str]) -> None:
        if not callable(function):
            raise TypeError(f"pt.op decorates a callable, got {type(function).__name__}")
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self.__name__: str = getattr(inner, "__name__", type(inner).__name__)
        self.__doc__ = getattr(inner, "__doc__", None)
        functools.update_wrapper(self, function, ("__module__", "__qualname__"), ())
        code = getattr(inner, "__code__", None)
        self._location = Location(code.co_filename, code.co_firstlineno, 1) if code else None
        #: The plain function, which runs eagerly and so can be stepped through.
        self.__wrapped__ = function
        self._slots = _slots(function)
        self._overloads = [self._parameters(text) for text in signatures]
        self._packages = _importing_packages()
        self._funcs: list[Func] | None = None
        #: For the CPU under False, and for GPUs under True.
        self._compiled: dict[bool, CompiledOp] = {}
        #: The same for pickles, which have every CPU level, and under True code for GPUs as well.
        self._portable: dict[bool, tuple[Library, str]] = {}
        #: Its code in a wheel, or what has changed since that was built.
        self._shipped: tuple[Library, str] | str | None = None
        self.__call__ = self._call

    def ir(self) -> str:
        """The canonical IR of every signature, as MLIR text."""
        from ..ir.printer import print_ir

        return print_ir(self._traced())

    def explain(
        self,
        stage: str | None = None,
        *,
        target: str = "cpu",
        sizes: Mapping[str, int] | None = None,
    ) -> Explanation:
        """The op's kernels, the lines fused into each, why not more, and what they cost.

        `stage` asks for a level of the compiler instead: "tensor", "kernel", "llvm", "assembly",
        "cuda" or "ptx". `sizes` gives symbolic sizes their values, such as `{"n": 1000}`.
        """
        from ..aot.explain import explain

        return explain(self._traced(), stage, target, sizes)

    def __repr__(self) -> str:
        return f"<opkiln op {self.__name__}({' | '.join(self._signatures())})>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It comes back as a loaded op. That has code for GPUs if this one has run on any."""
        on_gpu = True in self._compiled
        if on_gpu not in self._portable:
            found = self._prebuilt(on_gpu) or self._load(self._portable_job(on_gpu))
            self._portable[on_gpu] = found
        return TENSORS.reduce(*self._portable[on_gpu])

    def __copy__(self) -> Op:
        return self

    def __deepcopy__(self, memo: object) -> Op:
        return self

    def __dask_tokenize__(self) -> object:
        """Dask would otherwise pickle the op, and so compile it for CPUs that may never run it."""
        if found := self._prebuilt(on_gpu=False):
            return found[0].token(found[1])
        return self._portable_job(on_gpu=False).key, self.__name__

    def __opkiln_ir__(self, name: str) -> list[Func]:
        """How `opkiln build` gets the overloads, under the name that the op is bound to."""
        from dataclasses import replace

        return [replace(func, name=name) for func in self._traced()]

    def __opkiln_definition__(self) -> tuple[Callable[..., Any], list[str]]:
        """What a wheel's code for this op must have been built from."""
        return self.__wrapped__, self._signatures()

    def _signatures(self) -> list[str]:
        return [", ".join(map(str, types.values())) for types in self._overloads]

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The first call, and any later one that the native entry cannot take as it stands."""
        if holds_traced([*args, *kwargs.values()]):
            from .tracing.inlining import inline

            return inline(self.__name__, self._run, self._overloads, args, kwargs)
        on_gpu = any(map(is_on_gpu, [*args, *kwargs.values()]))
        if on_gpu not in self._compiled:
            library, name = self._library(on_gpu)
            self._compiled[on_gpu] = library.op(name, TENSORS)
            if not on_gpu:
                self.__call__ = self._compiled[on_gpu]._entry(self._call)
        return self._compiled[on_gpu]._call(*args, **kwargs)

    def _library(self, on_gpu: bool) -> tuple[Library, str]:
        """The op's machine code, from its wheel, the cache or the compiler; and its name there."""
        if found := self._prebuilt(on_gpu):
            return found
        from ..aot.building.build import Job
        from ..aot.building.targets import these_gpus, this_cpu

        job = Job(self.__name__, self._traced(), these_gpus() if on_gpu else this_cpu())
        return self._load(job)

    def _load(self, job: Job) -> tuple[Library, str]:
        try:
            return job.load(), self.__name__
        except BuildError as error:
            if not isinstance(self._shipped, str):
                raise
            cause = f"Its wheel has code for it, but {self._shipped} since that was built"
            raise BuildError(f"{error}. {cause}") from None

    def _prebuilt(self, on_gpu: bool) -> tuple[Library, str] | None:
        """Once an op has run or has been found, later changes to its globals do not count."""
        from ..aot.installed import find_prebuilt

        if self._shipped is None or (isinstance(self._shipped, str) and not self._compiled):
            self._shipped = find_prebuilt(self, self._packages)
        if not isinstance(self._shipped, tuple):
            return None
        library, name = self._shipped
        overload = library.manifest["ops"][name]["overloads"][0]
        return self._shipped if overload["cuda_symbol" if on_gpu else "symbol"] else None

    def _portable_job(self, on_gpu: bool) -> Job:
        from ..aot.building.build import Job
        from ..aot.building.targets import parse_targets, these_gpus

        architectures = these_gpus().architectures if on_gpu else ()
        targets = parse_targets(["cpu"])._replace(architectures=architectures)
        docs = {self.__name__: inspect.cleandoc(self.__doc__)} if self.__doc__ else None
        return Job(self.__name__, self._traced(), targets, docs)

    def _traced(self) -> list[Func]:
        from .tracing.draws.watch import refusing_draws
        from .tracing.flow.entry import with_control_flow
        from .tracing.tracer import trace

        if self._funcs is None:
            name, at = self.__name__, self._location
            run = refusing_draws(self._run, self.__wrapped__)
            self._funcs = [
                with_control_flow(functools.partial(trace, name, run, types, at), self.__wrapped__)
                for types in self._overloads
            ]
        return self._funcs

    def _run(self, *arguments: Any) -> Any:
        from .tracing.flow.entry import prepared

        slots = list(zip(self._slots, arguments, strict=False))
        named = {slot.name: x for slot, x in slots if slot.kind is slot.KEYWORD_ONLY}
        function = prepared(self.__wrapped__)
        return function(*arguments[: len(arguments) - len(named)], **named)

    def _parameters(self, signature: str) -> dict[str, TensorType]:
        """Name each entry of a signature after the function's parameter in that place."""
        types, slots = parse_signature(signature), self._slots
        names = [slot.name for slot in slots if slot.kind is not slot.VAR_POSITIONAL]
        if len(names) < len(slots):
            names += [f"{slots[-1].name}_{n}" for n in range(len(types) - len(names))]
        lacking = [
            slot
            for slot in slots[len(types) :]
            if slot.name in names and slot.default is slot.empty
        ]
        if len(types) > len(names) or lacking:
            raise TypeError(
                f"{self.__name__} has the parameters ({', '.join(names)}), but the signature "
                f"{signature!r} has {len(types)} entries"
            )
        return dict(zip(names, types, strict=False))


def _importing_packages() -> set[str]:
    """The top-level packages whose import is under way, in one of which an op may get its name."""
    packages, frame = set(), inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>":
            packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])
    return packages


def _slots(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that a signature's entries go to, in order. None follows `*args`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return [inspect.Parameter("arg", inspect.Parameter.VAR_POSITIONAL)]
    ends = [n + 1 for n, p in enumerate(parameters) if p.kind is p.VAR_POSITIONAL]
    return [p for p in parameters[: ends[0] if ends else None] if p.kind is not p.VAR_KEYWORD]
