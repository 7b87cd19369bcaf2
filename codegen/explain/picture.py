"""A report as a picture: tensors in memory, and between them a frame round each kernel's ops."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...ir.graph import Func, Value
from ..kernel_ir.nodes import Buffer
from . import svg
from .graph import makers_of
from .layout import Box, Drawing, Point
from .report import SILENT_OPS, FusedKernel, Report
from .svg import FAINT, INK, LINE
from .words import amount, op_name, shortened, type_of

_MARGIN, _PADDING = 16, 8
_COLUMNS, _MOST_LINES, _MOST_OPS = 56, 16, 48
#: A fill and a stroke.
_KERNEL, _OP = ("#eef4fc", "#7ea3d4"), ("#ffffff", "#7ea3d4")
_GIVEN, _RESULT, _REFUSED = ("#f3f4f6", "#9aa5b1"), ("#e6f6ec", "#5aa97a"), ("#fff5e0", "#d9a03f")


class _Row(NamedTuple):
    text: str
    colour: str = INK
    bold: bool = False


def as_svg(reports: Sequence[Report]) -> str:
    """One overload below another."""
    parts, width, top = [], 0.0, float(_MARGIN)
    for report in reports:
        heading = [_Row(shortened(report.signature, 120), bold=True), _Row(report.summary, FAINT)]
        graph, layout = _graph(report)
        parts += [*_rows(_MARGIN, top, heading), svg.moved(_MARGIN, top + 3 * LINE, graph)]
        width = max(width, layout.width, _width(heading))
        top += 3 * LINE + layout.height + _MARGIN
    return svg.document(width + 2 * _MARGIN, top, reports[0].func.name, parts)


def _graph(report: Report) -> tuple[list[str], Drawing]:
    """A buffer that is written again after it has been read appears again."""
    boxes: dict[_Card | _Kernel, None] = {}
    edges: dict[tuple[Box, Box], Buffer] = {}
    cards: dict[Buffer, _Card] = {}
    read: set[_Card] = set()
    for kernel in report.kernels:
        drawn = _Kernel(kernel, report.func)
        drawn.layer = 2 * kernel.number  # Down the page, in the order in which they run.
        for buffer in drawn.inputs:
            card = cards[buffer] = cards.get(buffer) or _buffer(buffer, report)
            boxes[card], edges[card, drawn] = None, buffer
            read.add(card)
        boxes[drawn] = None
        for buffer in drawn.outputs:
            if buffer not in cards or cards[buffer] in read:
                cards[buffer] = _buffer(buffer, report)
            boxes.pop(card := cards[buffer], None)  # It must follow its last writer.
            boxes[card], edges[drawn, card] = None, buffer
    layout = Drawing(list(boxes), edges, (20, 30))
    parts = [part for box in boxes for part in box.draw()]
    for (start, end), points in layout.routes().items():
        if isinstance(start, _Kernel):
            points[:2] = ((start.port(start.outputs[edges[start, end]]), y) for _, y in points[:2])
        if isinstance(end, _Kernel):
            points[-2:] = ((end.port(end.inputs[edges[start, end]]), y) for _, y in points[-2:])
        parts.append(svg.wire(points, arrow=isinstance(end, _Card)))
    return parts, layout


def _buffer(buffer: Buffer, report: Report) -> _Card:
    rows = [_Row(shortened(f"{buffer.name}: {type_of(buffer)}", _COLUMNS), bold=True)]
    if refusal := report.refusals.get(buffer):
        rows += map(_Row, textwrap.wrap(f"not fused: {refusal.reason}", 40))
    return _Card(rows, _RESULT if buffer.kind == "result" else _REFUSED if refusal else _GIVEN)


class _Card(Box):
    def __init__(self, rows: list[_Row], colours: tuple[str, str]) -> None:
        half = _width(rows) / 2 + _PADDING
        super().__init__(half, half, len(rows) * LINE + 4)
        self.rows, self.colours = rows, colours

    def draw(self) -> Iterator[str]:
        left = self.x - self.left
        yield svg.frame(left, self.top, 2 * self.left, self.height, *self.colours)
        yield from _rows(left + _PADDING, self.top + 2, self.rows)


class _Kernel(Box):
    """Words on the left. On the right its ops, wired to ports on its top and bottom edges."""

    def __init__(self, kernel: FusedKernel, func: Func) -> None:
        self.rows = list(_description(kernel))
        self.inputs = {buffer: Box() for buffer in kernel.inputs}
        self.outputs = {buffer: Box() for buffer in kernel.outputs}
        self.cards, edges = self._wiring(kernel, func)
        # A kernel with no inputs or no outputs still needs room at that edge.
        first, last = ([*ports.values()] or [Box()] for ports in (self.inputs, self.outputs))
        least = len(self.rows) * LINE + 2 * _PADDING
        self.inside = Drawing([*first, *self.cards, *last], edges, (14, 18), first, last)
        half = self.inside.width / 2 + 2 * _PADDING
        super().__init__(half + _width(self.rows) + _PADDING, half, max(self.inside.height, least))

    def _wiring(self, kernel: FusedKernel, func: Func) -> tuple[list[_Card], list[tuple[Box, Box]]]:
        makers = makers_of(kernel.ops)
        visible = [op for op in kernel.ops if op.name not in SILENT_OPS]
        if len(visible) > _MOST_OPS:
            cards = {visible[0]: _Card([_Row(f"{len(visible)} ops")], _OP)}
            return [*cards.values()], self._loose_ends([*cards.values()], [])
        cards = {op: _Card([_Row(op_name(op))], _OP) for op in visible}
        arguments = list(func.arguments.values())

        def holds(buffer: Buffer, x: Value) -> bool:
            if buffer.kind in ("argument", "scalar"):
                return arguments[buffer.position] is x
            if x.producer or x in arguments or not buffer.origin:
                return x.producer is not None and x.producer is buffer.origin
            # A state of a loop that the host runs is known only by its type.
            return bool(buffer.origin.regions) and x.type[:2] == (buffer.dtype, buffer.shape)

        def sources(x: Value) -> list[Box]:
            while x in makers and makers[x].name in SILENT_OPS:
                x = makers[x].operands[0]
            ports = [port for buffer, port in self.inputs.items() if holds(buffer, x)]
            return [cards[makers[x]]] if x in makers else ports

        edges = [(box, cards[op]) for op in visible for x in op.operands for box in sources(x)]
        ends: list[tuple[Box, Box]] = [
            (box, port)
            for buffer, port in self.outputs.items()
            if buffer.origin
            for box in sources(buffer.origin.results[0])
            if isinstance(box, _Card)
        ]
        return [*cards.values()], self._loose_ends([*cards.values()], [*edges, *ends])

    def _loose_ends(
        self, cards: list[_Card], edges: list[tuple[Box, Box]]
    ) -> list[tuple[Box, Box]]:
        """Where the ops do not say what a buffer holds, it feeds the last, or comes from there."""
        starts, ends = {start for start, _ in edges}, {end for _, end in edges}
        idle: list[Box] = [port for port in self.inputs.values() if port not in starts]
        sinks: list[Box] = [card for card in cards if card not in starts]
        unfed = [port for port in self.outputs.values() if port not in ends]
        return [
            *edges,
            *((port, card) for port in idle for card in cards[-1:]),
            *((box, port) for box in sinks or cards[-1:] or idle for port in unfed),
        ]

    def port(self, box: Box) -> float:
        return self.x - self.inside.width / 2 + box.x

    def draw(self) -> Iterator[str]:
        left = self.x - self.left
        yield svg.frame(left, self.top, self.left + self.right, self.height, *_KERNEL)
        yield from _rows(left + _PADDING + 2, self.top + _PADDING, self.rows)
        parts = [part for card in self.cards for part in card.draw()]
        for (_, end), points in self.inside.routes().items():
            to_edge: list[Point] = [] if isinstance(end, _Card) else [(end.x, self.height)]
            parts.append(svg.wire([*points, *to_edge], arrow=not to_edge))
        yield svg.moved(self.x - self.inside.width / 2, self.top, parts)


def _description(kernel: FusedKernel) -> Iterator[_Row]:
    yield _Row(kernel.title, bold=True)
    for line in kernel.lines[:_MOST_LINES]:
        yield _Row(shortened(f"{line.place}  {line.text}", _COLUMNS + 12))
    if len(kernel.lines) > _MOST_LINES:
        yield _Row(f"and {len(kernel.lines) - _MOST_LINES} more lines")
    passes = f" in {len(kernel.passes)} passes" if len(kernel.passes) > 1 else ""
    yield _Row(f"{amount(kernel.moved)} moved{passes}", FAINT)
    main = max(reversed(kernel.passes), key=lambda x: sum(x.reads.values()))
    yield from (_Row(shortened(text, _COLUMNS), FAINT) for text in main.execution)


def _width(rows: Sequence[_Row]) -> float:
    return max(svg.text_width(row.text) for row in rows)


def _rows(x: float, top: float, rows: Sequence[_Row]) -> Iterator[str]:
    return (svg.text(x, top + n * LINE, *row) for n, row in enumerate(rows))
