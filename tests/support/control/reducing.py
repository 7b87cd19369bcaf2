"""Smaller versions of a function's body. Each keeps its types, and its `prange`s' promises."""

import ast
import builtins

from .statements import RESULTS

_GLOBALS = {"np", "pt", "math", "falsely", RESULTS, *vars(builtins)}


def smaller_bodies(lines):
    """Without a statement, then with a block for its statement, then with less of an expression."""
    for edits in _removals, _unwrappings, _shortenings:
        tree = ast.parse("\n".join(lines))
        for holder, place, replacement in [*edits(tree)]:
            original, holder[place] = holder[place], replacement
            if text := _unparsed(tree):
                yield text.splitlines()
            holder[place] = original


def _unparsed(tree):
    """None if it is not a function's body, as when a `break` has lost its loop."""
    text = ast.unparse(tree)
    try:
        compile("def _():\n " + text.replace("\n", "\n "), "<body>", "exec")
    except SyntaxError:
        return None
    return text


def _blocks(tree):
    """From the outermost in, each with its owner's fields and its name among them."""
    for node in ast.walk(tree):
        for name in "body", "orelse":
            if isinstance(block := getattr(node, name, None), list):
                yield vars(node), name, block


def _removals(tree):
    for fields, name, block in _blocks(tree):
        for n in reversed(range(len(block))):
            yield fields, name, block[:n] + block[n + 1 :] or [ast.Pass()] * (name == "body")


def _unwrappings(tree):
    for fields, name, block in _blocks(tree):
        for n, statement in enumerate(block):
            yield from (
                (fields, name, block[:n] + x + block[n + 1 :]) for x in _contents(statement)
            )


def _contents(statement):
    match statement:
        case ast.For(ast.Name(counter), ast.Call(function)) if "range" in ast.unparse(function):
            return [ast.parse(f"{counter} = 0").body + statement.body]
        case ast.If() | ast.While():
            return filter(None, [statement.body, statement.orelse])
    return []


def _shortenings(node):
    """Indices stay, as they keep the steps of a `prange` apart."""
    for name, value in ast.iter_fields(node):
        places = enumerate(value) if isinstance(value, list) else [(name, value)]
        holder = value if isinstance(value, list) else vars(node)
        for place, child in places:
            if isinstance(child, ast.AST) and name != "slice":
                yield from ((holder, place, part) for part in _parts(child))
                yield from _shortenings(child)


def _parts(node):
    """The operands that have the type of the whole."""
    match node:
        case ast.BinOp(ast.Constant(), _, right):
            return [right]
        case ast.BinOp(left, op) if not isinstance(op, ast.MatMult):
            return [left]
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.BoolOp():
            return node.values
        case ast.Call(ast.Name("min" | "max" | "abs")):
            return [x for x in node.args if not isinstance(x, ast.Constant)]
    return []


def names(text):
    return {x.id for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Name)}


def free_names(text):
    """Those that some statements use, but never give a first value."""
    nodes = [*ast.walk(ast.parse(text))]
    updated = [x.target for x in nodes if isinstance(x, ast.AugAssign)]
    stored = (x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    bound = {x.id for x in stored if x not in updated}
    return (
        names(text) - bound - {x.name for x in nodes if isinstance(x, ast.FunctionDef)} - _GLOBALS
    )
