"""`bisect`, `heapq` and the order of tuples. A heap's items move just as they do in CPython."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def compared(x: tuple[Any, ...], y: tuple[Any, ...], holds: Callable[[Any, Any], Any]) -> Any:
    for first, second in zip(x, y, strict=False):
        if first != second:
            return bool(holds(first, second))
    return holds(len(x), len(y))


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    return _bisect(lambda n: a[n] < x, lo, len(a) if hi is None else hi)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    return _bisect(lambda n: not x < a[n], lo, len(a) if hi is None else hi)


def _bisect(comes_before: Callable[[int], Any], lo: int, hi: int) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    while lo < hi:
        middle = (lo + hi) // 2
        if comes_before(middle):
            lo = middle + 1
        else:
            hi = middle
    return lo


def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> None:
    a.insert(bisect_left(a, x, lo, hi), x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> None:
    a.insert(bisect_right(a, x, lo, hi), x)


def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def heappop(heap: Any, /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: Any, item: Any, /) -> Any:
    least = heap[0]
    _sink(heap, item, 0)
    return least


def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any, /) -> None:
    for place in reversed(range(len(heap) // 2)):
        _sink(heap, heap[place], place)


def _rise(heap: Any, item: Any, place: int, top: int) -> None:
    while place > top and item < heap[(place - 1) // 2]:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = item


def _sink(heap: Any, item: Any, top: int) -> None:
    """The hole goes down to a leaf, and `item` rises from there."""
    place = top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    _rise(heap, item, place, top)
