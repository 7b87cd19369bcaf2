"""A block of GPU memory, and the order of the work that uses it.

Each block knows the streams that have used it. Another stream waits for those before it does, and
so does the free. Memory that another library shares is handed over around each of our uses.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeAlias

from ...ir.errors import DeviceError
from ..runtime import native
from . import streams
from .devices import Device
from .streams import LEGACY, UNUSABLE, Stream

#: Gives the stream on which another library uses some memory, at the moment.
Sharer: TypeAlias = Callable[[], Stream]

_lock = threading.RLock()


class Memory(native.MemoryBase):
    """From our pool. The native runtime makes these too, and frees those that have one user."""

    __slots__ = ()

    def __init__(self, stream: Stream, address: int, capture: int = 0) -> None:
        #: `capture` is the number of the one whose graph owns it, or 0.
        self.device, self.address, self.capture = stream.device, address, capture
        self.users: tuple[Stream, ...] = (stream,)
        self.sharers: tuple[Sharer, ...] = ()
        #: Whether any of the `users` may read it at once, and a sole one write it.
        self.is_settled = True

    def free(self) -> None:
        stream: Stream | None = self.device.reaper
        if self.capture:
            live = (x for x in self.users if x.is_open)
            stream = next((x for x in live if x.capture() == self.capture), None)
        if stream and all(map(stream.wait_for, self.users)):
            self.device.free(self.address, stream)
        else:
            self.device.parked.append(self.address)

    def claim(self, stream: Stream, writes: bool) -> None:
        """A user stays on only if it may yet be given more work, or could not be waited for."""
        with _lock:
            if self.is_settled and not writes and stream in self.users:
                return
            awaited = [x for x in self.users if stream.wait_for(x)]
            stays = [x for x in self.users if x not in awaited or (x.is_open and not writes)]
            self.users = (*(x for x in stays if x is not stream), stream)
            self.is_settled = not self.sharers and all(x in awaited for x in stays)


class Borrowed(Memory):
    """Another library's. Its `owner` is held until our work on it has ended."""

    __slots__ = ("owner",)

    def __init__(self, stream: Stream, owner: object, sharer: Sharer | None) -> None:
        super().__init__(stream, 0)
        self.owner = owner
        if sharer:
            self.sharers, self.is_settled = (sharer,), False

    def __del__(self) -> None:
        with suppress(Exception):
            # A graph runs when its maker says so, who must keep its arrays alive.
            events = [x.mark() for x in self.users if x.capture() in (0, UNUSABLE)]
            self.device.hold(self.owner, events)


class Loan:
    """While this lives, a consumer may use the memory on its stream, which waits for it first."""

    def __init__(self, memory: Memory, handle: int) -> None:
        self._memory, stream = memory, Stream(memory.device, handle)
        self._sharer: Sharer = lambda: stream
        with _lock:
            earlier = (*memory.users, *(sharer() for sharer in memory.sharers))
            #: The users that its stream will stand for, once it has become one.
            self._covered = [x for x in earlier if stream.wait_for(x) and not x.is_open]
            memory.sharers, memory.is_settled = (*memory.sharers, self._sharer), False

    def __del__(self) -> None:
        memory, stream = self._memory, self._sharer()
        with suppress(Exception), _lock:
            if stream.handle == LEGACY:
                stream = memory.device.default
            else:
                with suppress(DeviceError):
                    stream.close()
            others = (x for x in memory.users if x is not stream and x not in self._covered)
            memory.users = (*others, stream)
            memory.sharers = tuple(x for x in memory.sharers if x is not self._sharer)
            memory.is_settled = not memory.sharers and len(memory.users) == 1


def take(stream: Stream, read: Sequence[Memory], written: Sequence[Memory]) -> Callable[[], None]:
    """Make `stream` wait for the earlier uses. Call the result once its work has been queued."""
    theirs = (sharer() for memory in (*read, *written) for sharer in memory.sharers)
    sharers = {x.identity: x for x in theirs}
    for sharer in sharers.values():
        if not stream.wait_for(sharer) and not stream.capture():
            raise DeviceError(
                "an array's stream is capturing a CUDA graph, which would miss this call; "
                "make it within `with pt.stream(...)` for that stream"
            )
    for memories, writes in ((read, False), (written, True)):
        for memory in memories:
            memory.claim(stream, writes)

    def give_back() -> None:
        for sharer in sharers.values():
            sharer.wait_for(stream)

    return give_back


@contextmanager
def using(
    device: Device, read: Iterable[Memory] = (), written: Iterable[Memory] = ()
) -> Iterator[Stream]:
    give_back = take(stream := streams.current(device), [*read], [*written])
    try:
        yield stream
    finally:
        give_back()
