"""Makes the rewritten twin of a function, with the same globals, cells and source locations."""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import WeakSet

from ....aot.provenance.reads import nested
from . import sources, statements
from .expressions import HOOKS, parameters

_FUNCTION = "__function__"
_generated: WeakSet[CodeType] = WeakSet()


def is_rewritten(function: FunctionType) -> bool:
    return function.__code__ in _generated


def is_generated(code: CodeType) -> bool:
    return code in _generated


def twin_of(function: Any) -> FunctionType:
    """Raises `NoSource` if there can be none."""
    old, hooks = function.__code__, sys.modules[f"{__package__}.hooks"]
    linecache.lazycache(old.co_filename, function.__globals__)  # It may be in an archive.
    code = _code(old, old.co_filename)
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple((cells | {HOOKS: CellType(hooks)})[name] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    return twin


@lru_cache(maxsize=512)
def _code(old: CodeType, file: str) -> CodeType:
    """`file` is part of the cache's key, as code objects from different files can be equal."""
    node = sources.definition_of(old)
    if any(map(_is_private, ast.walk(node))):
        raise sources.NoSource(f"{old.co_name} uses a name that starts with two underscores")
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for x in ast.walk(node.args):
        if isinstance(x, ast.arg):
            x.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = _FUNCTION, [], None
    new = statements.rewritten(ast.fix_missing_locations(node))
    tree = ast.parse("def factory(): pass")
    factory = tree.body[0]
    assert isinstance(factory, ast.FunctionDef)
    factory.args = parameters(*old.co_freevars, HOOKS)
    factory.body = [ast.Expr(new) if isinstance(new, ast.Lambda) else new]
    with warnings.catch_warnings(action="ignore"):
        flags = sources.future_flags(old)
        compiled = compile(ast.fix_missing_locations(tree), file, "exec", flags, dont_inherit=True)
    code = _named(_inner(_inner(compiled)), old.co_name, old.co_qualname)
    _generated.update(nested(code))
    return code


def _is_private(node: ast.AST) -> bool:
    """A class would mangle such a name."""
    name = node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
    return name.startswith("__") and not name.endswith("__")


def _inner(code: CodeType) -> CodeType:
    return next(x for x in code.co_consts if isinstance(x, CodeType))


def _named(code: CodeType, name: str, qualified: str) -> CodeType:
    """In a traceback, a block has the name of its function."""

    def renamed(x: Any) -> Any:
        if not isinstance(x, CodeType):
            return x
        if x.co_name.startswith(statements.BLOCK):
            return _named(x, name, qualified)
        return _named(x, x.co_name, f"{qualified}.<locals>.{x.co_name}")

    constants = tuple(map(renamed, code.co_consts))
    return code.replace(co_name=name, co_qualname=qualified, co_consts=constants)
