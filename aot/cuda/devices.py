"""A GPU: its primary context, our pool of its memory, and what must outlive its queued work."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cached_property

from ...ir.errors import DeviceError
from . import driver
from .driver import OLDEST_CAPABILITY, call, get
from .streams import LEGACY, Event, Stream

_HAS_POOLS, _RELEASE_THRESHOLD, _NON_BLOCKING, _RELAXED = 115, 4, 1, 2
_PINNED, _ON_DEVICE, _READ_AND_WRITE = 1, 1, 3


class Device:
    """Use `device(number)`. As a context manager, it makes the primary context current."""

    def __init__(self, number: int) -> None:
        if not 0 <= number < (count := driver.device_count()):
            raise DeviceError(f"there is no device cuda:{number}; the driver finds {count}")
        self.number, handle = number, get(c_int, "cuDeviceGet", number)
        name, capability, memory = driver.describe(number)
        has_pools = get(c_int, "cuDeviceGetAttribute", _HAS_POOLS, handle)
        if capability < OLDEST_CAPABILITY or not has_pools:
            raise DeviceError(
                f"{self} ({name}) is not supported: opkiln needs compute capability 7.5 or later, "
                "and stream-ordered memory pools"
            )
        self.context = get(c_void_p, "cuDevicePrimaryCtxRetain", handle)
        #: What the pool may keep when it is idle. It is our own, so this changes nobody else's.
        self._kept = c_size_t(memory // 4)
        with self.beside_captures():
            properties = (c_int * 22)(_PINNED, 0, _ON_DEVICE, number)  # A CUmemPoolProps.
            self.pool = get(c_void_p, "cuMemPoolCreate", properties)
            call(
                "cuMemPoolSetAttribute", c_void_p(self.pool), _RELEASE_THRESHOLD, byref(self._kept)
            )
        self.default = Stream(self, LEGACY)
        self._is_visible = False
        #: The owners of borrowed memory, each with the work that may still use it.
        self._held: deque[tuple[list[Event], object]] = deque()
        #: Memory that is to be freed, and whose last use no event marks.
        self.parked: list[int] = []

    def __str__(self) -> str:
        return f"cuda:{self.number}"

    def __enter__(self) -> None:
        call("cuCtxPushCurrent_v2", c_void_p(self.context))

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))

    @contextmanager
    def beside_captures(self) -> Iterator[None]:
        """For calls that no graph depends on, and that would spoil a capture on any stream."""
        call("cuThreadExchangeStreamCaptureMode", mode := byref(c_int(_RELAXED)))
        try:
            with self:
                yield
        finally:
            call("cuThreadExchangeStreamCaptureMode", mode)

    @cached_property
    def reaper(self) -> Stream:
        """Frees wait here for work on several streams, and so hold up none of those."""
        with self.beside_captures():
            call("cuStreamCreate", byref(handle := c_void_p()), _NON_BLOCKING)
        return Stream(self, handle.value or 0)

    def allocate(self, size: int, stream: Stream) -> int:
        with self:
            place = c_void_p(self.pool), c_void_p(stream.handle)
            return get(c_void_p, "cuMemAllocFromPoolAsync", c_size_t(max(size, 1)), *place)

    def free(self, address: int, stream: Stream) -> None:
        with self.beside_captures():
            call("cuMemFreeAsync", c_void_p(address), c_void_p(stream.handle))

    def show_to_peers(self) -> None:
        """Enabling peer access leaves pools out. Mapping one takes time, so it waits for a need."""
        if self._is_visible:
            return
        self._is_visible, own = True, get(c_int, "cuDeviceGet", self.number)
        for number in {*range(driver.device_count())} - {self.number}:
            if get(c_int, "cuDeviceCanAccessPeer", get(c_int, "cuDeviceGet", number), own):
                access = (c_int * 3)(_ON_DEVICE, number, _READ_AND_WRITE)  # A CUmemAccessDesc.
                with suppress(DeviceError), self.beside_captures():  # It may have too many peers.
                    call("cuMemPoolSetAccess", c_void_p(self.pool), access, c_size_t(1))

    def hold(self, owner: object, until: list[Event]) -> None:
        self._held.append((until, owner))
        self.let_go()

    def let_go(self) -> None:
        """Of the oldest owners, whose work is done. Finalisers and other threads may come here."""
        if not self._held:
            return
        with suppress(IndexError), self.beside_captures():
            while all(map(Event.is_done, (oldest := self._held.popleft())[0])):
                pass
            self._held.appendleft(oldest)

    def synchronize(self) -> None:
        held, self._held, parked, self.parked = self._held, deque(), self.parked, []
        try:
            with self:
                call("cuCtxSynchronize")
        except DeviceError:
            self._held += held
            self.parked += parked
            raise
        held.clear()
        for address in parked:
            with suppress(DeviceError):  # A graph that was never launched has allocated nothing.
                self.free(address, self.reaper)
        with self:
            if parked:
                call("cuStreamSynchronize", c_void_p(self.reaper.handle))
            call("cuMemPoolTrimTo", c_void_p(self.pool), self._kept)


#: Those that have been used, by number.
opened: dict[int, Device] = {}


def device(number: int) -> Device:
    return opened.get(number) or opened.setdefault(number, Device(number))
