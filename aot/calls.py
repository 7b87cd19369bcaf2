"""A compiled op as a Python callable. Plain calls stay in native code; the rest come here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from ..ir import dtypes
from ..ir.errors import BuildError, located
from . import arguments, routing
from .arguments import Overload, Parameter
from .interface import PASSES, Case, Entry, cases_of, python_signature, signatures_of
from .mismatches import Problem, described, first_problem, mismatch
from .pytorch import Untraceable
from .runtime import native

if TYPE_CHECKING:
    import inspect

    from .batches import Batch


class Tensors(Protocol):
    """What a call on a GPU, and a pickle, need from the layer above."""

    def wrap(self, storage: Any) -> Any: ...

    def assign(self, target: Any, source: Any) -> None: ...

    def reduce(self, library: Any, name: str | None) -> tuple[Any, ...]: ...


class _Call(NamedTuple):
    """The arguments by name: as they were given, and as one case takes them."""

    given: dict[str, Any]
    values: dict[str, Any]
    out: Any
    axis: int

    def problem(self, case: Case) -> Problem | None:
        return first_problem(case, {n: _storage(x) for n, x in self.values.items()}, self.axis)


class CompiledOp(Untraceable):
    """`__call__` is a slot that holds a builtin function, so no Python frame lies on the way in."""

    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self, name: str, entry: Mapping[str, Any], address: Callable[[str], int], tensors: Tensors
    ) -> None:
        self.__name__, self.__doc__, self._tensors = name, entry["doc"], tensors
        self._entries, self._cases = entry["overloads"], cases_of(entry["overloads"], address)
        self._address, self._tables = address, dict[Overload, bytes]()
        self.__call__ = routing.entry(self._cases, self._cases, self._call)

    def __repr__(self) -> str:
        return f"<opkiln op {self.__name__}({' | '.join(self.signatures)})>"

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """So that `help` takes it for a function."""
        return self

    @property
    def __signature__(self) -> inspect.Signature:
        return python_signature(self._cases)

    @property
    def signatures(self) -> list[str]:
        return signatures_of(self._entries)

    def _passes(self, entry: Entry) -> dict[str, CompiledOp]:
        """The forward and the backward pass of one of its overloads, as ops."""
        ops = {key: {"doc": None, "overloads": [entry["gradient"][key]]} for key in PASSES}
        return {
            key: CompiledOp(self.__name__, op, self._address, self._tensors)
            for key, op in ops.items()
        }

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_any(self._cases, args, kwargs)

    def _call_any(
        self, cases: Sequence[Case], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        name, bound, unbound = self.__name__, [], []
        for case in cases:
            try:
                bound.append((case, *case.bind(name, args, kwargs)))
            except TypeError as error:
                unbound.append(error)
        if not bound:
            raise unbound[0]
        arrays: dict[int, Any] = {}
        # A 0-d array is a number, and a number takes a batched argument's dtype, only if it must.
        for as_number in (arguments.python_number, arguments.unboxed):
            tried = []
            for case, given, out, axis in bound:
                call = _Call(given, dict(given), out, _checked_axis(name, axis))
                for x in case.parameters:
                    value = given[x.name]
                    if x.batched and as_number is arguments.unboxed:
                        value = _weak(value, dtypes.parse(x.dtype))
                    is_number = x.shape is None
                    call.values[x.name] = (
                        as_number(value) if is_number else self._array(x, value, arrays)
                    )
                if (result := self._try(case, call)) is not NotImplemented:
                    return result
                tried.append((case, call))
        problems = [found for case, call in tried if (found := call.problem(case))]
        assert len(problems) == len(tried), "the arguments match, but the compiled op refused them"
        raise mismatch(name, problems)

    def _try(self, case: Case, call: _Call) -> Any:
        """The machine code itself tells whether a plain call fits."""
        is_plain = False in case.code and not case.fixed and not case.is_batched
        if not is_plain and call.problem(case):
            return NotImplemented
        values = [call.values[p.name] for p in case.parameters]
        outs = (
            None if call.out is None else call.out if isinstance(call.out, tuple) else (call.out,)
        )
        batch = self._batch(case, values, call.axis) if case.is_batched else None
        overload = self._code(case, bool(batch and batch.is_columns))
        if refusal := self._refusal(overload, call.given, values, outs):
            if call.problem(case):
                return NotImplemented
            raise refusal
        targets = [_writable(self.__name__, x) for x in outs or ()]
        if batch:
            returned = self._run(overload, batch.arguments(overload.parameters), targets, False)
            tensors = batch.results(_listed(overload, returned))
            returned = tuple(tensors) if overload.returns_tuple else next(iter(tensors), None)
        elif (returned := self._run(overload, values, targets, True)) is NotImplemented:
            return returned
        if outs is not None:
            for result, target in zip(_listed(overload, returned), targets, strict=True):
                self._copy_out(_storage(result), target)
            returned = outs if overload.returns_tuple else outs[0]
        return overload.build(returned) if overload.build else returned

    def _code(self, case: Case, columns: bool) -> Overload:
        return case.code[columns]

    def _batch(self, case: Case, values: Sequence[Any], axis: int) -> Batch:
        from .batches import Batch

        is_bare = (
            not isinstance(x, np.ndarray) and arguments.is_on_gpu(x) and x is _storage(x)
            for x in values
        )
        tensors = [self._tensors.wrap(x) if y else x for x, y in zip(values, is_bare, strict=True)]
        return Batch(self.__name__, case, tensors, axis)

    def _array(self, parameter: Parameter, x: Any, arrays: dict[int, Any]) -> Any:
        """Converting may copy, so `arrays` keeps each result for the other overloads, by `id`."""
        if (type(x) is np.ndarray and x.dtype.isnative) or isinstance(x, native.TensorBase):
            return x
        if id(x) not in arrays:
            try:
                arrays[id(x)] = arguments.any_array(x)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise located(kind(error), f"{self.__name__}: {parameter.name}") from None
        return arrays[id(x)]

    def _run(
        self, overload: Overload, values: list[Any], targets: list[Any], may_fill: bool
    ) -> Any:
        """Only if it `may_fill` them are results written straight to the `targets`."""
        name, pairs = self.__name__, zip(overload.parameters, map(_storage, values), strict=True)
        inputs = {p.name: x for p, x in pairs if p.shape is not None}
        device = _one_device(name, [*inputs.items(), *(("out", x) for x in targets)])
        if not (overload.address if device == "cpu" else overload.cuda_address):
            target = str(device).partition(":")[0]
            raise BuildError(f"{name} has no code for {target}; build it with `--target {target}`")
        direct = [
            x if _is_direct(x, [*inputs.values(), *targets[:n], *targets[n + 1 :]]) else None
            for n, x in enumerate(targets if may_fill else ())
        ]
        if device != "cpu":
            return self._run_on_gpu(overload, device, values, direct)
        if overload not in self._tables:
            self._tables[overload] = routing.table_of([overload])
        return native.run(self._tables[overload], tuple(direct) or None, *values)

    def _refusal(
        self,
        overload: Overload,
        given: dict[str, Any],
        values: list[Any],
        outs: tuple[Any, ...] | None,
    ) -> Exception | None:
        """Why `overload` must not run, even if the arguments match it."""
        name, count = self.__name__, len(overload.results)
        if overload.lacks_dtype:
            return TypeError(f"{name} gives bf16, which needs the ml_dtypes package")
        if outs is not None:
            if overload.sized_by_data:
                text = "out= cannot be used, as the result's size depends on the data"
                return ValueError(f"{name}: {text}")
            if not count and not overload.returns_tuple:
                return ValueError(f"{name}: out= cannot be used, as it returns None")
            if len(outs) != count:
                return ValueError(f"{name}: out= needs {count} arrays, got {len(outs)}")
        return _write_refusal(name, overload.parameters, given, values) if overload.writes else None

    def _run_on_gpu(
        self, overload: Overload, device: Any, values: list[Any], direct: list[Any]
    ) -> Any:
        table, arguments = routing.table_of([overload], on_gpu=True), map(_storage, values)
        result = native.run_cuda(table, tuple(direct) or None, device, *arguments)
        if result is NotImplemented or result is None:
            return result
        wrap = self._tensors.wrap
        return tuple(map(wrap, result)) if overload.returns_tuple else wrap(result)

    def _copy_out(self, result: Any, target: Any) -> None:
        if (result.dtype, result.shape) != (target.dtype.newbyteorder("="), target.shape):
            error = TypeError if result.shape == target.shape else ValueError
            wanted, got = described(result), described(target)
            raise error(f"{self.__name__}: out must be {wanted}, got {got}")
        if result is target:
            return
        if isinstance(target, np.ndarray):
            target[...] = result
        else:
            self._tensors.assign(target, result)


def _weak(x: Any, dtype: dtypes.DType) -> Any:
    return np.array(x, dtype) if type(x) in arguments.number_types(dtype) else x


def _checked_axis(op: str, axis: Any) -> int:
    if type(axis) is int:
        return axis
    if not hasattr(type(axis), "__index__"):
        raise TypeError(f"{op}: axis must be an integer, got {described(axis)}")
    return int(axis.__index__())


def _listed(overload: Overload, returned: Any) -> Sequence[Any]:
    return returned if overload.returns_tuple else [returned] * len(overload.results)


def _one_device(op: str, arrays: Sequence[tuple[str, Any]]) -> Any:
    for name, x in arrays:
        if x.device != arrays[0][1].device:
            places = f"{arrays[0][0]} is on {arrays[0][1].device}, and {name} is on {x.device}"
            raise ValueError(f"{op}: {places}; move one with .to(...)")
    return arrays[0][1].device if arrays else "cpu"


def _write_refusal(
    op: str, parameters: Sequence[Parameter], given: Mapping[str, Any], values: Sequence[Any]
) -> Exception | None:
    """The op itself refuses arguments that overlap, but it sees only a copy of a swapped one."""
    rows = [(p, given[p.name], _storage(x)) for p, x in zip(parameters, values, strict=True)]
    swapped = [(p, x) for p, x, _ in rows if isinstance(x, np.ndarray) and not x.dtype.isnative]
    for parameter, x, array in (row for row in rows if row[0].written):
        if problem := arguments.write_problem(x, array):
            error, cause = problem
            return error(f"{op} writes to {parameter.name}, which {cause}")
        for other, original in swapped if isinstance(array, np.ndarray) else ():
            if np.may_share_memory(array, original):
                return ValueError(f"{op} writes to {parameter.name}, which overlaps {other.name}")
    return None


def _writable(op: str, out: Any) -> Any:
    array = _storage(out)
    if isinstance(array, np.ndarray):
        array = np.asarray(array)
    elif array is out:
        if not arguments.is_on_gpu(out):
            raise TypeError(f"{op}: out must be an ndarray or a Tensor, got {described(out)}")
        array = arguments.any_array(out)
    if not arguments.is_writable(array):
        raise ValueError(f"{op}: out is read-only")
    return array


def _is_direct(target: Any, others: Sequence[Any]) -> bool:
    """Whether kernels can write straight to `target`. Otherwise the result is copied there."""
    if not isinstance(target, np.ndarray):
        plain = target.is_dense and not target.address % target.itemsize
        return plain and not any(map(target.may_overlap, others))
    plain = target.flags.c_contiguous and target.flags.aligned
    return plain and not any(np.may_share_memory(target, other) for other in others)


def _storage(x: Any) -> Any:
    return x._storage if isinstance(x, native.TensorBase) else x


class _Library(Protocol):
    manifest: Any

    def address(self, symbol: str) -> int: ...

    def token(self, name: str) -> object: ...


class LoadedOp(CompiledOp):
    """An op that knows its artifact, and pickles with it."""

    def __init__(self, library: _Library, name: str, tensors: Tensors) -> None:
        super().__init__(name, library.manifest["ops"][name], library.address, tensors)
        self._library = library

    def __reduce__(self) -> tuple[Any, ...]:
        return self._tensors.reduce(self._library, self.__name__)

    def __dask_tokenize__(self) -> object:
        return self._library.token(self.__name__)
