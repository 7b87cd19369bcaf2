"""`@pt.op` and `pt.load`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, overload

import numpy as np

from ..aot.arguments import Overload, bind, is_on_gpu
from ..aot.interface import Entry, by_signature
from ..aot.pytorch import DYNAMO, Untraceable, is_in_torch_compile, untraced
from ..ir.errors import CHECK_ERRORS, BuildError, Location
from ..ir.signature import dtype_variables, variants
from .core.operands import holds_traced
from .loading import load as load  # Stored pickles name it here.
from .pickles import TENSORS
from .variants import Slots, Variant

if TYPE_CHECKING:
    from ..aot.building.build import Job
    from ..aot.calls import CompiledOp
    from ..aot.explain import Explanation
    from ..aot.loader import Library
    from ..ir.graph import Func
    from .lazy import LazyOp

_P = ParamSpec("_P")
_ON_HOST = (np.ndarray, float, int)


@overload
def op(function: Callable[_P, Any], /, *, grad: bool = False) -> Op[_P]: ...
@overload
def op(
    *signatures: str, grad: bool = False, **variables: str
) -> Callable[[Callable[_P, Any]], Op[_P]]: ...
def op(*signatures: Any, grad: bool = False, **variables: str) -> Any:
    """Compile a function for each of `signatures`, such as `"f32[n, 768], f32[768], f64"`.

    `f32[n, 768]` is a tensor, in which a name is a symbolic size. `f32[]` is a 0-d tensor, and
    `f64` a Python number. `T[..., n]` has batch axes and a dtype variable, given as `T="f32 f64"`.
    `'sum' | 'max' | None` is a choice. With no signature, each call gives its own. An overload is
    traced when a call first needs it, and compiled unless the cache has it. With `grad`, it has a
    backward pass too, for `pt.to_torch`.
    """
    if not isinstance(grad, bool):
        raise TypeError(f"grad is True or False, got {grad!r}")
    if len(signatures) == 1 and callable(signatures[0]) and not variables:
        return Op(signatures[0], (), {}, grad)
    named = dtype_variables(variables, signatures)
    return lambda function: Op(function, signatures, named, grad)


class Op(Untraceable, Generic[_P]):
    """A function that runs as machine code. Call it as the function, or with `out=` as well."""

    # `__call__` is a slot, and comes to hold a native function, so no Python frame lies between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    if TYPE_CHECKING:

        @overload
        def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> Any: ...
        @overload
        def __call__(self, *args: Any, out: Any, **kwargs: Any) -> Any: ...
        @overload
        def __call__(self, *args: Any, axis: int, **kwargs: Any) -> Any: ...
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __init__(
        self,
        function: Callable[_P, Any],
        signatures: Sequence[str],
        variables: Mapping[str, Sequence[str]] = {},
        grad: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(f"pt.op decorates a callable, got {type(function).__name__}")
        inner = function
        while isinstance(inner, functools.partial):
            inner = getattr(inner, "__wrapped__", inner.func)
        self.__name__: str = getattr(inner, "__name__", type(inner).__name__)
        self.__doc__ = getattr(inner, "__doc__", None)
        functools.update_wrapper(self, function, ("__module__", "__qualname__"), ())
        code = getattr(inner, "__code__", None)
        self._location = Location(code.co_filename, code.co_firstlineno, 1) if code else None
        #: The plain function, which runs eagerly and so can be stepped through.
        self.__wrapped__ = function
        self._slots = slots = Slots(self.__name__, function)
        self._variants = [slots.variant(x, y) for y in signatures for x in variants(y, variables)]
        self._is_bare, self._has_grad = not signatures, grad
        #: For a bare op: the variants that it has met, and the numbers whose values tracing needs.
        self._met: dict[Hashable, Variant] = {}
        self._needed: set[str] = set()
        self._packages = _importing_packages()
        self._cores: dict[Variant, Func] = {}
        #: For the CPU under False, and for GPUs under True.
        self._compiled: dict[bool, LazyOp] = {}
        #: The same for pickles, which have every CPU level, and under True code for GPUs as well.
        self._portable: dict[bool, tuple[Library, str]] = {}
        #: Its code in a wheel, or what has changed since that was built.
        self._shipped: tuple[Library, str] | str | None = None
        self._enter_by(self._call)

    @property
    def signatures(self) -> list[str]:
        """Those declared or met so far, each with one value of its variables and its choices."""
        return [str(x) for x in self._variants if x.can_be_spelt]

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
        return f"<opkiln op {self.__name__}({' | '.join(self.signatures)})>"

    def __get__(self, instance: object, owner: type | None = None) -> Op[_P]:
        """So that `help` takes it for a function."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """It comes back as a loaded op. That has code for GPUs if this one has run on any."""
        on_gpu = True in self._compiled
        if on_gpu not in self._portable:
            found = self._prebuilt(on_gpu) or self._load(self._portable_job(on_gpu))
            self._portable[on_gpu] = found
        return TENSORS.reduce(*self._portable[on_gpu])

    def __copy__(self) -> Op[_P]:
        return self

    def __deepcopy__(self, memo: object) -> Op[_P]:
        return self

    def __dask_tokenize__(self) -> object:
        """Dask would otherwise pickle the op, and so compile it for CPUs that may never run it."""
        if self._is_bare:  # Its signatures change, and its answers do not.
            return "opkiln op", self.__wrapped__
        if found := self._prebuilt(on_gpu=False):
            return found[0].token(found[1])
        return self._portable_job(on_gpu=False).key, self.__name__

    def __opkiln_ir__(self, name: str) -> list[Func]:
        """How `opkiln build` gets the overloads, under the name that the op is bound to."""
        from dataclasses import replace

        if self._is_bare:
            raise TypeError(
                f"{name} has no signatures, so it cannot be built ahead of time. Call it as your "
                f"program does, print {name}.signatures, and give those to @pt.op"
            )
        return [replace(func, name=name) for func in self._traced()]

    def __opkiln_definition__(self) -> tuple[Callable[..., Any], list[str]]:
        """What a wheel's code for this op must have been built from."""
        return self.__wrapped__, [] if self._is_bare else self.signatures

    def _enter_by(self, function: Callable[..., Any]) -> None:
        self.__call__ = function  # type: ignore[method-assign]

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The first call, and any later one that the quick entry cannot take as it stands."""
        if DYNAMO in sys.modules and is_in_torch_compile():
            return untraced(self._call, args, kwargs)
        if holds_traced(values := [*args, *kwargs.values()]):
            return self._inlined(args, kwargs)
        on_gpu = any(is_on_gpu(x) for x in values if type(x) not in _ON_HOST)
        if on_gpu not in self._compiled:
            from .lazy import LazyOp

            supplier = functools.partial(self._machine_code, on_gpu)
            self._compiled[on_gpu] = LazyOp(self.__name__, supplier, self._is_bare)
        compiled, candidates = self._compiled[on_gpu], self._variants
        if self._is_bare:
            from .inference import as_arguments

            out = {x: kwargs.pop(x) for x in {"out"} & kwargs.keys() - {*self._slots.names(0)}}
            given = self._bound(args, kwargs)
            candidates = [self._inferred(given)]
            args, kwargs = (*as_arguments(given, self._needed).values(),), out
        try:
            return compiled.call(candidates, args, kwargs)
        finally:
            if compiled.has_grown:
                from ..aot.routing import entry

                sides = (self._compiled.get(x) for x in (False, True))
                cases, gpu_cases = (x.take_cases() if x else [] for x in sides)
                self._enter_by(entry(cases, gpu_cases, self._call, self._is_bare))

    def _inlined(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from .tracing.inlining import inline, inline_bare

        if self._is_bare:
            return inline_bare(self._run, self._bound(args, kwargs))
        return inline(self.__name__, self._run, self._variants, args, kwargs)

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self._slots.names(len(args))
        given = bind(self.__name__, names, args, kwargs, self._slots.defaults)
        return dict(zip(names, given, strict=True))

    def _inferred(self, given: Mapping[str, Any], unknown: Collection[str] = ()) -> Variant:
        """If tracing fails, the values of some numbers may be what it lacks.

        Those that are `unknown` only stand for their types, and so are never fixed.
        """
        from . import inference

        def variant(needed: Collection[str]) -> Variant:
            entries = inference.entries_of(
                self.__name__, inference.as_arguments(given, needed), needed
            )
            if (key := inference.key_of(entries)) not in self._met:
                self._core(new := Variant(entries, self._slots.defaults))
                self._met[key] = new
            return self._met[key]

        def traces(more: Collection[str]) -> bool:
            try:
                return bool(variant({*self._needed, *more}))
            except CHECK_ERRORS:
                return False

        try:
            found = variant(self._needed)
        except TypeError:
            kinds = (int, float, complex, np.integer, np.bool_)
            settled = {*self._needed, *unknown}
            numbers = [n for n, x in given.items() if isinstance(x, kinds) and n not in settled]
            if not numbers:
                raise
            variant({*self._needed, *numbers})
            self._needed.update(inference.needed_numbers(numbers, traces))
            found = variant(self._needed)
        if found not in self._variants:
            self._variants = sorted([*self._variants, found], key=inference.specificity)
            self._portable.clear()
        return found

    def _machine_code(self, on_gpu: bool, variant: Variant, columns: bool) -> Overload:
        library, entry = self._found(on_gpu, variant, columns)
        return Overload(entry, library.address)

    def _found(self, on_gpu: bool, variant: Variant, columns: bool) -> tuple[Library, Entry]:
        """An overload and its artifact, from its wheel, the cache or the compiler."""
        if found := self._prebuilt(on_gpu):
            return found[0], self._shipped_entries(*found, variant)[columns]
        from dataclasses import replace

        from ..aot.building.build import Job
        from ..aot.building.targets import these_gpus, this_cpu
        from .tracing.overloads import in_layout

        func = in_layout(self._core(variant), variant, columns)
        alone = {key: x for key, x in func.interface.items() if key in ("structure", "sizes")}
        job = Job(
            self.__name__, [replace(func, interface=alone)], these_gpus() if on_gpu else this_cpu()
        )
        library, name = self._load(job)
        return library, library.manifest["ops"][name]["overloads"][0]

    def _shipped_entries(self, library: Library, name: str, variant: Variant) -> list[Entry]:
        entries = library.manifest["ops"][name]["overloads"]
        return by_signature(entries)[self._variants.index(variant)]

    def _entry(self, variant: Variant) -> Entry:
        """What a manifest says of it, with nothing compiled."""
        if found := self._prebuilt(on_gpu=False):
            return self._shipped_entries(*found, variant)[0]
        from ..aot.building.manifest import overload_entry
        from .tracing.overloads import in_layout

        return overload_entry(in_layout(self._core(variant), variant, False), repeat((None, None)))

    def _passes(self, variant: Variant, on_gpu: bool) -> dict[str, CompiledOp]:
        from ..aot.calls import CompiledOp

        library, entry = self._found(on_gpu, variant, False)
        alone = {"doc": None, "overloads": [entry]}
        return CompiledOp(self.__name__, alone, library.address, TENSORS)._passes(entry)

    def _higher_pass(self, variant: Variant, order: int, on_gpu: bool) -> CompiledOp:
        """The backward pass of a higher order, which no artifact has."""
        from ..aot import VERSION
        from ..aot.building.build import Job
        from ..aot.building.targets import these_gpus, this_cpu

        name, gradient = self.__name__, self._core(variant).gradient
        assert gradient, "only an op with a backward pass is differentiated"
        try:
            if (found := self._prebuilt(on_gpu)) and found[0].manifest["opkiln"] != VERSION:
                raise BuildError("Its wheel is from another version of opkiln; build that again")
            job = Job(name, [gradient.of_order(order)], these_gpus() if on_gpu else this_cpu())
            return job.load().op(name, TENSORS)
        except BuildError as error:
            raise BuildError(
                f"differentiating {name} again compiles a further pass. {error}"
            ) from None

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

        if self._is_bare:
            return None
        if self._shipped is None or (isinstance(self._shipped, str) and not self._has_code()):
            self._shipped = find_prebuilt(self, self._packages)
        if not isinstance(self._shipped, tuple):
            return None
        library, name = self._shipped
        overload = library.manifest["ops"][name]["overloads"][0]
        return self._shipped if overload["cuda_symbol" if on_gpu else "symbol"] else None

    def _has_code(self) -> bool:
        return any(case.code for x in self._compiled.values() for case in x._cases)

    def _portable_job(self, on_gpu: bool) -> Job:
        from ..aot.building.build import Job
        from ..aot.building.targets import parse_targets, these_gpus

        architectures = these_gpus().architectures if on_gpu else ()
        targets = parse_targets(["cpu"])._replace(architectures=architectures)
        docs = {self.__name__: inspect.cleandoc(self.__doc__)} if self.__doc__ else None
        return Job(self.__name__, self._traced(only_spelt=True), targets, docs)

    def _traced(self, only_spelt: bool = False) -> list[Func]:
        """A function for each layout of each variant."""
        from .tracing.overloads import in_layout

        if not (spelt := [x for x in self._variants if x.can_be_spelt or not only_spelt]):
            raise TypeError(
                f"{self.__name__} has no signatures yet. Call it first, with no function among its "
                "arguments, or give some to @pt.op"
            )
        return [
            in_layout(self._core(x), x, columns)
            for x in spelt
            for columns in (False, True)[: 1 + x.case().takes_axis]
        ]

    def _core(self, variant: Variant) -> Func:
        from .tracing.overloads import trace_variant

        if variant not in self._cores:
            self._cores[variant] = trace_variant(
                self.__name__, self.__wrapped__, self._run, variant, self._location, self._has_grad
            )
        return self._cores[variant]

    def _run(self, arguments: Mapping[str, Any]) -> Any:
        from .tracing.flow.entry import prepared

        return self._slots.call(prepared(self.__wrapped__), arguments)


def _importing_packages() -> set[str]:
    """The top-level packages whose import is under way, in one of which an op may get its name."""
    packages, frame = set(), inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>":
            packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])
    return packages
