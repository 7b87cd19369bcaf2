"""Records the native calls that an eager function makes, as a program for `codegen.runtime.replay`.

Each array in a call is traced to an input or to an earlier call's result. A tape is spoilt by
whatever it cannot account for: other memory, or a read of elements by Python.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from struct import pack
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...aot.runtime import native
from ...ir import dtypes

#: What the native runtime has room for.
_REGISTERS, _OPERANDS = 256, 40
#: A key is recorded at its third call, or if that fails, after as many more as this.
_WARM_UP, _RETRY = 3, 1000
_MOST_KEYS = 4096
_WRITEABLE = 0x400

#: For each key, its program and the objects whose addresses are in either.
programs: dict[bytes, tuple[bytes, object]] = {}
_calls: dict[bytes, int] = {}
current: ContextVar[Tape | None] = ContextVar("tape", default=None)


class Register(NamedTuple):
    number: int


class _Layout(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writeable: bool


class _Owner(NamedTuple):
    """An array that a step has made. The tape must not keep its memory alive."""

    array: weakref.ref[Any]
    register: Register
    layout: _Layout


class Tape:
    def __init__(self, inputs: Sequence[Any]) -> None:
        self._inputs, self._steps = inputs, list[tuple[Any, ...]]()
        self._owners: dict[int, _Owner] = {}
        self._views: dict[tuple[Register, _Layout], Register] = {}
        #: Until a number or an ndarray has become a tensor, Python may be using its value.
        self._unused = {n for n, x in enumerate(inputs) if not isinstance(x, native.TensorBase)}
        #: Set by a step whose results have sizes that depend on data. Python may act on those, so
        #: only `follow` may add steps, and the call must give just such results.
        self._is_closed = False
        self.is_spoilt = False

    def note(self, function: Callable[..., Any], arguments: Sequence[Any], result: Any) -> None:
        self.is_spoilt |= self._is_closed or len(arguments) > _OPERANDS
        if self.is_spoilt:
            return
        operands = [self._array(x) if isinstance(x, np.ndarray) else x for x in arguments]
        register = self._step(function, *operands)
        if isinstance(result, tuple):
            for n, array in enumerate(result):
                self._own(array, self._step(operator.getitem, register, n))
        elif isinstance(result, np.ndarray):
            self._own(result, register)

    def close(self, results: Sequence[Any]) -> None:
        self._is_closed = True
        self._owners = {id(x): self._owners[id(x)] for x in results if id(x) in self._owners}

    def follow(self, method: Callable[..., Any], array: Any, more: Any, view: Any) -> None:
        register = self._whole(array)
        if not self.is_spoilt:
            self._own(view, self._step(method, register, *more))

    def constant(self, array: Any) -> None:
        """It is an input, or else NumPy has made it from Python's objects.

        An ndarray that is given twice may be read as sizes the second time.
        """
        given = [n for n, x in enumerate(self._inputs) if x is array]
        if given:
            self._unused.discard(given[0])
        else:
            self.is_spoilt |= any(isinstance(x, np.ndarray) for x in self._inputs)
            self._literal(array)

    def number(self, value: object, array: Any) -> None:
        given = [n for n, x in enumerate(self._inputs) if x is value]
        if not given:
            self._literal(array)
            return
        self._unused.discard(given[0])
        self.is_spoilt |= self._is_closed
        self._own(
            array, self._step(native.number, Register(2 * given[0]), dtypes.code(array.dtype))
        )

    def program(self, result: Any) -> tuple[bytes, object] | None:
        final = self._result(result)
        if self.is_spoilt or self._unused:
            return None
        words, live = [-1, final.number], {final}
        for function, *operands in reversed(self._steps):
            encoded = []
            for x in operands:
                if isinstance(x, Register):
                    encoded.append(4 * x.number + (1 if x in live else 3))
                    live.add(x)
                else:
                    encoded.append(id(x))
            words[:0] = len(operands), id(function), *encoded
        return pack(f"{len(words)}q", *words), self._steps

    def _step(self, function: Callable[..., Any], *operands: Any) -> Register:
        register = Register(2 * len(self._inputs) + len(self._steps))
        self.is_spoilt |= register.number >= _REGISTERS
        self._steps.append((function, *operands))
        return register

    def _literal(self, array: Any) -> None:
        """An infinity may be an overflow, of which NumPy warns at each conversion."""
        self.is_spoilt |= self._is_closed or array.size > _REGISTERS or not array.flags.c_contiguous
        self.is_spoilt = self.is_spoilt or bool(np.isinf(array).any())
        if not self.is_spoilt:
            self._own(array, self._step(array.copy().copy))

    def _own(self, array: Any, register: Register) -> None:
        self._owners[id(array)] = _Owner(weakref.ref(array), register, _layout(array))

    def _owner(self, array: Any) -> _Owner | None:
        while array is not None:
            if (owner := self._owners.get(id(array))) and owner.array() is array:
                return owner
            array = getattr(array, "base", None)
        return None

    def _array(self, array: Any, is_result: bool = False) -> Register:
        """A result must not be the caller's own ndarray, whose shape the caller may change."""
        layout = _layout(array)
        if owner := self._owner(array):
            return self._view(owner.register, owner.layout, layout, may_be_itself=True)
        for n, x in enumerate(self._inputs):
            if isinstance(storage := getattr(x, "_storage", x), np.ndarray):
                low, high = byte_bounds(storage)
                if low <= layout.address < high:
                    may_be_itself = not is_result or storage is not x
                    return self._view(Register(2 * n + 1), _layout(storage), layout, may_be_itself)
        self.is_spoilt = True
        return Register(0)

    def _view(self, base: Register, whole: _Layout, part: _Layout, may_be_itself: bool) -> Register:
        if part == whole and may_be_itself:
            return base
        if (base, part) not in self._views:
            words = part.address - whole.address, _WRITEABLE * part.writeable, len(part.shape)
            packed = pack(f"{3 + 2 * len(part.shape)}q", *words, *part.shape, *part.strides)
            self._views[base, part] = self._step(native.view, base, part.dtype, packed)
        return self._views[base, part]

    def _result(self, x: Any) -> Register:
        if x is None and not self._is_closed:
            return self._step(type(None))
        if isinstance(x, tuple | list) and len(x) <= _OPERANDS:
            make = getattr(x, "_make", type(x))
            return self._step(lambda *items: make(items), *map(self._result, x))
        if not isinstance(storage := getattr(x, "_storage", None), np.ndarray):
            self.is_spoilt = True
            return Register(0)
        for n, given in enumerate(self._inputs):
            if given is x and not self._is_closed:
                return Register(2 * n)
        array = self._whole(storage) if self._is_closed else self._array(storage, is_result=True)
        return self._step(native.wrap, array, x._is_scalar)

    def _whole(self, array: Any) -> Register:
        """All of an array whose size depends on data."""
        if (owner := self._owner(array)) and owner.array() is array:
            return owner.register
        self.is_spoilt = True
        return Register(0)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Make a native call. If it gives a bool, that is a guard: a replay goes on only if it holds.

    So a guard must come before any write to an input.
    """
    result = function(*arguments)
    if tape := current.get():
        tape.is_spoilt |= result is False
        tape.note(function, arguments, result)
    return result


def follow(method: Callable[..., Any], array: Any, *more: Any) -> Any:
    """Take a view of a result whose size depends on data, by a method that suits any size."""
    view = method(array, *more)
    if tape := current.get():
        tape.follow(method, array, more, view)
    return view


def spoil() -> None:
    """Python is about to read elements."""
    if tape := current.get():
        tape.is_spoilt = True


def _miss(
    key: bytes, inputs: Sequence[Any], function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    for table in (_calls, programs):
        if len(table) > _MOST_KEYS:
            table.clear()
    count = _calls[key] = _calls.get(key, 0) + 1
    if count < _WARM_UP:
        return function(*args, **kwargs)
    _calls[key], tape, held = -_RETRY, Tape(inputs), [function, *_atoms((args, *kwargs.items()))]
    token, exports = current.set(tape), native.recording(1)
    try:
        result = function(*args, **kwargs)
    finally:
        tape.is_spoilt |= native.recording(-1) != exports
        current.reset(token)
    if program := tape.program(result):
        programs[key] = program[0], (program[1], held)
        _calls.pop(key, None)
    return result


def _atoms(x: Any) -> Iterator[object]:
    """Whatever a key may name by its address."""
    if isinstance(x, tuple | list):
        for item in x:
            yield from _atoms(item)
    else:
        yield x if isinstance(x, str | type | np.dtype) else type(x)


def _layout(x: Any) -> _Layout:
    return _Layout(x.ctypes.data, x.dtype, x.shape, x.strides, x.flags.writeable)


native.use_programs(programs, _miss)
