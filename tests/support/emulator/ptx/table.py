"""The instruction table.

To add an instruction, write a function from an `Op` to C statements and mark it with
`@instruction`. It must `take` every modifier that it honours: any left over is an error.
"""

from __future__ import annotations

from collections.abc import Callable

from .operands import Op
from .syntax import PTXError

Rule = Callable[[Op], str]

_rules: dict[tuple[str, str | None], Rule] = {}


def instruction(*names: str, types: tuple[str | None, ...] = (None,)) -> Callable[[Rule], Rule]:
    """Registers a rule for these names, where the opcode's last type is one of `types`."""

    def register(rule: Rule) -> Rule:
        _rules.update({(name, kind): rule for name in names for kind in types})
        return rule

    return register


def translate(op: Op) -> str:
    rule = _rules.get((op.name, op.type))
    if rule is None:
        raise PTXError("unknown instruction")
    code = rule(op)
    if op.modifiers:
        raise PTXError(f"unknown modifier `.{op.modifiers[0]}`")
    if op.flag:
        raise PTXError("unexpected second destination")
    return code
