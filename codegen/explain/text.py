"""A report in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..kernel_ir.nodes import Buffer
from .report import FusedKernel, Report
from .words import amount, printable, shortened

_SOURCE_COLUMNS = 72


def as_text(report: Report) -> str:
    lines = [report.signature, report.summary]
    for kernel in report.kernels:
        lines += ["", kernel.title, *(f"  {line}" for line in _kernel(kernel))]
    if report.loops:
        lines += ["", "loops", *(f"  {line}" for line in report.loops)]
    if report.refusals:
        lines += ["", "not fused"]
    for subject, reason in report.refusals.values():
        lines += [f"  {subject}", f"    {reason}"]
    return "".join(f"{printable(line)}\n" for line in lines)


def _kernel(kernel: FusedKernel) -> Iterator[str]:
    rows = [(x.place, shortened(x.text, _SOURCE_COLUMNS), ", ".join(x.ops)) for x in kernel.lines]
    places, texts = (max((len(row[n]) for row in rows), default=0) for n in (0, 1))
    yield from (f"{place:{places}}  {text:{texts}}  [{ops}]" for place, text, ops in rows)
    for number, (reads, writes, execution) in enumerate(kernel.passes, 1):
        label = f"pass {number}: " if len(kernel.passes) > 1 else ""
        yield f"{label}reads {_listed(reads)}; writes {_listed(writes)}"
        yield " " * len(label) + "; ".join(execution)


def _listed(moved: Mapping[Buffer, int]) -> str:
    return ", ".join(f"{x.name} ({amount(size)})" for x, size in moved.items()) or "no tensor"
