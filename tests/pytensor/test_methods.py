"""`methods` defines the members that `Array` and `Number` declare for type checkers."""

import ast
import inspect

import pytest

from opkiln.pytensor import methods
from opkiln.pytensor.core.array import Array
from opkiln.pytensor.core.number import Number


@pytest.mark.parametrize("kind", [Array, Number])
def test_the_declared_members_are_the_defined_ones(kind):
    declared = set()
    for node in ast.parse(inspect.getsource(kind)).body[0].body[-1].body:
        is_method = isinstance(node, ast.FunctionDef)
        declared |= {node.name} if is_method else {target.id for target in node.targets}
    members = {name: getattr(x, "fget", x) for name, x in vars(kind).items()}
    defined = {n for n, x in members.items() if inspect.getmodule(x) is methods}
    assert declared == defined
