"""A compiled op as a Python callable. Plain calls stay in native code; the rest come here."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..ir.errors import BuildError, located
from . import arguments
from .arguments import Overload, Parameter
from .runtime import native


class Tensors(Protocol):
    """What a call on a GPU, and a pickle, need from the layer above."""

    def wrap(self, storage: Any) -> Any: ...

    def assign(self, target: Any, source: Any) -> None: ...

    def reduce(self, library: Any, name: str | None) -> tuple[Any, ...]: ...


class CompiledOp:
    """`__call__` is a slot that holds a builtin function, so no Python frame lies on the way in."""

    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self, name: str, entry: Mapping[str, Any], address: Callable[[str], int], tensors: Tensors
    ) -> None:
        self.__name__, self.__doc__, self._tensors = name, entry["doc"], tensors
        self._overloads = [Overload(overload, address) for overload in entry["overloads"]]
        self._tables = {overload: _table([overload]) for overload in self._overloads}
        self.__call__ = self._entry(self._call)

    def __repr__(self) -> str:
        signatures = (", ".join(map(str, o.parameters)) for o in self._overloads)
        return f"<opkiln op {self.__name__}({' | '.join(signatures)})>"

    def _entry(self, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """A native function that gives `fallback` every call which it cannot run as it stands."""
        return native.bind((_table(self._overloads), fallback))

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        name, bound, unbound = self.__name__, [], []
        for overload in self._overloads:
            names, named = [p.name for p in overload.parameters], dict(kwargs)
            out = None if "out" in names else named.pop("out", None)
            try:
                bound.append((overload, arguments.bind(name, names, args, named), out))
            except TypeError as error:
                unbound.append(error)
        if not bound:
            raise unbound[0]
        arrays: dict[int, Any] = {}
        # A 0-d array is a number only if no overload takes it as a tensor.
        for as_number in (arguments.python_number, arguments.unboxed):
            tried = []
            for overload, given, out in bound:
                values = [
                    as_number(x) if parameter.shape is None else self._array(parameter, x, arrays)
                    for parameter, x in zip(overload.parameters, given, strict=True)
                ]
                if (result := self._run(overload, given, values, out)) is not NotImplemented:
                    return result
                tried.append((overload.parameters, list(map(_storage, values))))
        raise arguments.mismatch(name, tried)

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

    def _run(self, overload: Overload, given: list[Any], values: list[Any], out: Any) -> Any:
        name, outs = self.__name__, () if out is None else out if isinstance(out, tuple) else (out,)
        targets = [_writable(name, x) for x in outs]
        pairs = zip(overload.parameters, map(_storage, values), strict=True)
        inputs = {p.name: x for p, x in pairs if p.shape is not None}
        device = _one_device(name, [*inputs.items(), *(("out", x) for x in targets)])
        if not (overload.address if device == "cpu" else overload.cuda_address):
            target = str(device).partition(":")[0]
            raise BuildError(f"{name} has no code for {target}; build it with `--target {target}`")
        if refusal := self._refusal(overload, given, values, None if out is None else outs):
            if arguments.first_problem(overload.parameters, list(map(_storage, values))):
                return NotImplemented
            raise refusal
        direct = [
            x if _is_direct(x, [*inputs.values(), *targets[:n], *targets[n + 1 :]]) else None
            for n, x in enumerate(targets)
        ]
        if device == "cpu":
            returned = native.run(self._tables[overload], tuple(direct) or None, *values)
        else:
            returned = self._run_on_gpu(overload, device, values, direct)
        if out is None or returned is NotImplemented:
            return returned
        for result, target in zip(
            returned if overload.returns_tuple else [returned], targets, strict=True
        ):
            self._copy_out(_storage(result), target)
        return outs if overload.returns_tuple else outs[0]

    def _refusal(
        self, overload: Overload, given: list[Any], values: list[Any], outs: tuple[Any, ...] | None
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
        from .cuda_calls import run

        if (results := run(overload, device, list(map(_storage, values)), direct)) is None:
            return NotImplemented
        tensors = tuple(map(self._tensors.wrap, results))
        return tensors if overload.returns_tuple else next(iter(tensors), None)

    def _copy_out(self, result: Any, target: Any) -> None:
        if (result.dtype, result.shape) != (target.dtype.newbyteorder("="), target.shape):
            error = TypeError if result.shape == target.shape else ValueError
            wanted, got = arguments.described(result), arguments.described(target)
            raise error(f"{self.__name__}: out must be {wanted}, got {got}")
        if result is target:
            return
        if isinstance(target, np.ndarray):
            target[...] = result
        else:
            self._tensors.assign(target, result)


def _table(overloads: Sequence[Overload]) -> bytes:
    usable = (o for o in overloads if o.address and not o.lacks_dtype)
    words = [word for o in usable for word in (o.address, *o.row)]
    return struct.pack(f"{len(words) + 1}q", *words, 0)


def _one_device(op: str, arrays: Sequence[tuple[str, Any]]) -> Any:
    for name, x in arrays:
        if x.device != arrays[0][1].device:
            places = f"{arrays[0][0]} is on {arrays[0][1].device}, and {name} is on {x.device}"
            raise ValueError(f"{op}: {places}; move one with .to(...)")
    return arrays[0][1].device if arrays else "cpu"


def _write_refusal(
    op: str, parameters: Sequence[Parameter], given: Sequence[Any], values: Sequence[Any]
) -> Exception | None:
    """The op itself refuses arguments that overlap, but it sees only a copy of a swapped one."""
    rows = list(zip(parameters, given, map(_storage, values), strict=True))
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
            raise TypeError(
                f"{op}: out must be an ndarray or a Tensor, got {arguments.described(out)}"
            )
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
