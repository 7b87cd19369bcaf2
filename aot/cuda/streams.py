"""Streams and events, and which stream takes each thread's work."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import TYPE_CHECKING

from . import driver

if TYPE_CHECKING:
    from .devices import Device

#: The default streams, as the driver, DLPack and `__cuda_array_interface__` name them.
LEGACY, PER_THREAD = 1, 2
#: In the place of a capture's number: the stream cannot be used until some capture has ended.
UNUSABLE = -1

_NO_TIMING, _NOT_READY, _CAPTURE_IMPLICIT, _CAPTURE_ACTIVE = 2, 600, 906, 1


class Event:
    """The work that a stream had been given at one moment."""

    def __init__(self, device: Device, stream: int, capture: int) -> None:
        self.device, self.capture, self.handle = device, capture, c_void_p()
        if capture != UNUSABLE:
            with device:
                driver.call("cuEventCreate", byref(self.handle), _NO_TIMING)
                driver.call("cuEventRecord", self.handle, c_void_p(stream))

    def __del__(self) -> None:
        with suppress(Exception):  # After a fork, a fault or shutdown, nothing is left to destroy.
            if self.handle:
                with self.device:
                    driver.call("cuEventDestroy_v2", self.handle)

    def is_done(self) -> bool:
        """Ask it within `beside_captures`."""
        return not self.capture and driver.call("cuEventQuery", self.handle, unless=_NOT_READY)


class Stream:
    """Once it is closed, its owner may destroy it, and an event stands for its work."""

    __slots__ = ("_end", "_thread", "device", "handle", "native")

    def __init__(self, device: Device, handle: int) -> None:
        self.device, self.handle, self._thread = device, handle, threading.get_ident()
        self._end: Event | None = None
        #: As `codegen.runtime.device_arrays` reads it, until it is closed.
        self.native: bytes | None = struct.pack(
            "4Q", device.context, device.pool, handle, device.number
        )

    @property
    def is_open(self) -> bool:
        return self._end is None

    def close(self) -> None:
        end = Event(self.device, 0, UNUSABLE)
        try:
            end = self.mark()
        finally:
            self._end, self.native = end, None

    def capture(self) -> int:
        """The number of the capture that it is in, or 0. See `codegen.cuda.driver.capture`."""
        if self._end:
            return self._end.capture
        status, number = c_int(), c_uint64()
        arguments = c_void_p(self._handle_here()), byref(status), byref(number), *[None] * 4
        with self.device:
            if not driver.call("cuStreamGetCaptureInfo_v3", *arguments, unless=_CAPTURE_IMPLICIT):
                return UNUSABLE
        return status.value and (number.value + 1 if status.value == _CAPTURE_ACTIVE else UNUSABLE)

    def mark(self) -> Event:
        return self._end or Event(self.device, self._handle_here(), self.capture())

    def wait_for(self, work: Stream) -> bool:
        """Whether it does: no wait can lead into a capture, or out of one."""
        if work.is_open and work.identity == self.identity:
            return True
        if (capture := self.capture()) == UNUSABLE or work.capture() != capture:
            return False
        event, handle = work.mark(), c_void_p(self._handle_here())
        with self.device:
            return driver.call("cuStreamWaitEvent", handle, event.handle, 0)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.device, self.handle, self.handle == PER_THREAD and self._thread

    def _handle_here(self) -> int:
        """No other thread can name a per-thread stream, but it and the legacy one take turns."""
        is_foreign = self.handle == PER_THREAD and self._thread != threading.get_ident()
        return LEGACY if is_foreign else self.handle


class _Choice:
    """A stream of one device, or with no `number` a default stream of each."""

    def __init__(self, handle: int, number: int | None, outer: _Choice | None) -> None:
        self._handle, self._number, self.outer = handle, number, outer
        self.opened: dict[Device, Stream] = {}

    def on(self, device: Device) -> Stream:
        if self._handle == LEGACY:
            return device.default
        if self._number is not None and self._number != device.number:
            return self.outer.on(device) if self.outer else device.default
        if device not in self.opened:
            self.opened[device] = Stream(device, self._handle)
        return self.opened[device]


class _Thread(threading.local):
    choice: _Choice | None = None


_thread = _Thread()


def current(device: Device) -> Stream:
    if driver.has_forked:
        raise driver.fork_error()
    return choice.on(device) if (choice := _thread.choice) else device.default


@contextmanager
def chosen(handle: int) -> Iterator[None]:
    number = _device_of(handle) if handle > PER_THREAD else None
    choice = _thread.choice = _Choice(handle or LEGACY, number, _thread.choice)
    try:
        yield
    finally:
        _thread.choice = choice.outer
        for stream in choice.opened.values():
            stream.close()


def _device_of(handle: int) -> int:
    driver.call("cuStreamGetCtx", c_void_p(handle), byref(context := c_void_p()))
    driver.call("cuCtxPushCurrent_v2", context)
    try:
        return driver.get(c_int, "cuCtxGetDevice")
    finally:
        driver.call("cuCtxPopCurrent_v2", byref(context))
