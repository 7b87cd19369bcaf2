"""Random statements. Each function gives a list of lines, and every loop ends."""

import ast
import re

from . import nests
from .expressions import (
    condition,
    constant,
    converted,
    element,
    index,
    line,
    literal,
    number,
    tensor,
    window,
)
from .scopes import PYTHON, Array, Unavailable, is_float, spelled

#: Stands for the tuple that the program returns.
RESULTS = "RESULTS"
_LIST_EDITS = [
    "if {w}: {w}[s % len({w})] = {item}",
    "if {w}: del {w}[0]",
    "if {item} not in {w}: {w}.append({item})",
    "{w}.insert(s, {item})",
    "{w}.extend([{item}] * 2)",
    "{w}.reverse()",
    "{w} = {w}[1:] + [{item}]",
    "{w} = [item for item in {w} if item != {item}]",
]
#: Ranges within an axis, with what may be added to their counters.
_TRIMMED = {
    "1, {}": [-1],
    "{} - 1": [1],
    "1, {} - 1": [-1, 1],
    "2, {} - 2": [-2, -1, 1, 2],
    "0, {} - 1, 2": [1],
    "1, {} - 1, 2": [-1, 1],
    "1, {} - 1, 3": [-1, 1],
    "{} - 2, 0, -1": [-1, 1],
}


def indented(lines):
    return [f"    {x}" for x in lines]


def block(scope, most=2):
    """The statements under a header."""
    inner = scope.but(depth=scope.depth - 1)
    return indented(x for _ in range(scope.rng.randint(1, most)) for x in statement(inner))


def statement(scope):
    return scope.either(
        (5, lambda: simple(scope)),
        (2 * max(scope.depth, 0), lambda: compound(scope)),
        (1e-9, lambda: ["pass"]),
    )


def simple(scope):
    forms = {_assignment: 4, _store: 5, _array_statement: 3, _exchange: 0.7, _rebinding: 1.5}
    forms |= {nests.accumulation: 4, nests.extreme: 1, _list_change: 6, _resizing: 6}
    return _one_of(scope, forms)


def compound(scope):
    forms = {_branch: 4, _jump: 2 + 2 * scope.in_loop, _view: 1, _new_array: 1, _late_name: 0.3}
    forms |= {loop: 5, _helper: 1, nests.nest: 2, _total: 1}
    return _one_of(scope, forms)


def loop(scope):
    return _one_of(scope, {_range_loop: 5, _short_loop: 2, _sequence_loop: 2, _while_loop: 2})


def _one_of(scope, forms):
    return scope.either(*((weight, lambda f=form: f(scope)) for form, weight in forms.items()))


# Writes


def _update(scope, target, kind):
    operator = scope.pick(["=", "=", "=", "+=", "+=", "-=", "+=" if is_float(kind) else "^="])
    return [f"{target} {operator} {number(scope, kind)}"]


def _assignment(scope):
    return _update(scope, *scope.pick(scope.variables.items()))


def _store(scope):
    array = scope.writable()
    if scope.chance(0.9):
        return _update(scope, element(scope, array), array.dtype)
    kind = scope.pick([*PYTHON, *scope.kinds] if is_float(array.dtype) else ["int"])
    return [f"{element(scope, array)} = {number(scope, kind, 1)}"]


def _array_statement(scope):
    array = scope.writable()
    if scope.chance(0.6):
        array = line(scope, array, scope.pick(array.shape))
    windows = [window(scope, size) for size in array.shape]
    target = array.at(*map(scope.pick, windows))
    value = scope.either(
        (5, lambda: tensor(scope, array.dtype, array.shape, windows)),
        (1, lambda: number(scope, array.dtype, 1)),
    )
    return [f"{target} {scope.pick(['=', '=', '+=', '-='])} {value}"]


def _exchange(scope):
    array, (name, kind) = scope.writable(), scope.pick(scope.variables.items())
    first = element(scope, array)
    p, q = scope.either(
        (1, lambda: (first, element(scope, array))),
        (1, lambda: (name, scope.pick(x for x, k in scope.variables.items() if k == kind))),
    )
    return [f"{p}, {q} = {q}, {p}"]


def _rebinding(scope):
    old = scope.pick(scope.pair)
    p, q = (x.sliced() for x in scope.pair)
    if scope.chance(0.6):
        return [f"{p}, {q} = {q}, {p}"]
    value = tensor(scope, old.dtype, old.shape, depth=0)
    return [f"{old.sliced()} = {value}{scope.pick(['.copy()', ' + 1'])}"]


def _view(scope):
    array, name = scope.writable(), scope.fresh("view")
    part = line(scope, array, size := scope.pick(array.shape))
    cut = scope.pick([":", "::-1", *window(scope, size)])
    shape = [size if cut in (":", "::-1") else f"len({name})"]
    view = Array.named(name, array.dtype, shape, array.memory)
    inner = scope.plus(view, view, view).but(pair=())
    writes = _array_statement(inner.but(arrays=(view, *_read_only(scope.arrays))))
    return [f"{name} = {part.at(cut)}", *writes, *statement(inner.but(depth=scope.depth - 1))]


def _read_only(arrays):
    return (x._replace(is_writable=False) for x in arrays)


def _new_array(scope):
    name, dtype, size = scope.fresh("new"), scope.dtype(), scope.size()
    own, varying = f"len({name})", f"{index(scope, size)} % 5 + 1"
    shape, text = scope.either(
        (2, lambda: ([size], f"np.zeros({size}, {spelled(dtype)})")),
        (1, lambda: (["3"], f"np.full(3, {number(scope, dtype, 0)})")),
        (1, lambda: ([own], f"np.ones({varying}, {spelled(dtype)})")),
        (1, lambda: (["2", size], f"np.zeros((2, {size}), {spelled(dtype)})")),
        (2, lambda: ([size], f"{tensor(scope, dtype, [size])}.copy()")),
        (1, lambda: ([own], f"{tensor(scope, dtype, [size], [window(scope, size)])} + 1")),
    )
    array = Array.named(name, dtype, shape)
    inner = scope.but(arrays=(array, *_read_only(scope.arrays)), depth=scope.depth - 1)
    writes = scope.either((1, lambda: _store(inner)), (1, lambda: statement(inner)))
    return [f"{name} = {text}", *writes, *keep(scope, _summary(scope, array), dtype)]


def _summary(scope, array):
    if is_float(array.dtype) or array.dtype == "i64":
        return f"{array.sliced()}.sum()"
    return element(scope, array)


def keep(scope, text, kind):
    """Leaves a trace of a value in something that outlives it."""

    def stored():
        array = scope.writable()
        return element(scope, array), array.dtype

    target, wanted = scope.either(
        (3, lambda: scope.pick((x, k) for x, k in scope.variables.items() if "[" in x)),
        (1, lambda: scope.pick((scope.variables | scope.totals).items())),
        (1, stored),
    )
    operator = "+=" if target in scope.totals or scope.chance(0.5) else "="
    return [f"{target} {operator} {converted(scope, text, kind, wanted)}"]


# Lists, and arrays whose length changes


def _list_change(scope):
    name, kinds = scope.pick(scope.lists.items())
    item = ", ".join(number(scope, kind, 1) for kind in _fields(kinds))
    item = f"({item})" if isinstance(kinds, tuple) else item
    if scope.chance(0.55):
        return [f"{name}.append({item})"]
    if scope.chance(0.4):
        return [scope.pick(_LIST_EDITS).format(w=name, item=item)]
    taken = _unpacked(scope, kinds)
    lines = [
        f"{', '.join(taken)} = {name}.pop({scope.pick(['', '', 0])})",
        *keep(scope, *scope.pick(taken.items())),
    ]
    if scope.chance(0.05):
        return lines
    return [scope.pick([f"if {name}:", f"if {name}:", f"while len({name}) > 2:"]), *indented(lines)]


def worklist(scope):
    """A loop fills the list, and another may drain it as a stack, pushing more for a while."""
    ((name, kinds),) = scope.lists.items()
    header, inner = counted(scope, scope.size())
    filling = [f"if {condition(inner)}:", *indented(_list_change(inner))]
    lines = [header, *indented(scope.pick([filling, _list_change(inner) + filling]))]
    if scope.chance(0.4):
        return lines + _sequence_loop(scope)
    taken, i = _unpacked(scope, kinds), scope.fresh("i")
    inner = scope.counting(i).plus(constants=taken)
    body = [f"{i} += 1", f"{', '.join(taken)} = {name}.pop()"]
    body += keep(inner, *scope.pick(taken.items()))
    body += [f"if {i} < 20 and {condition(inner, 0)}:", *indented(_list_change(inner))]
    return [*lines, f"{i} = 0", f"while {name}:", *indented(body)]


def _fields(kinds):
    return kinds if isinstance(kinds, tuple) else (kinds,)


def _unpacked(scope, kinds):
    return {scope.fresh("e"): kind for kind in _fields(kinds)}


def _resizing(scope):
    if not (array := scope.stretchy):
        raise Unavailable
    z, dtype = array.sliced(), array.dtype
    value = scope.either(
        (4, lambda: f"{z}[{z} {scope.pick(['>', '<', '!='])} {number(scope, dtype, 0)}]"),
        (1, lambda: f"{z}[{z} != {literal(scope, dtype)}] + 1"),
        (1, lambda: f"{z}[{scope.pick(['1:', ':-1', '::2'])}].copy()"),
        (2, lambda: f"np.append({z}[-40:], {number(scope, dtype, 0)})"),
        (1, lambda: f"np.concatenate(({z}[:9], {tensor(scope, dtype, [scope.size()], depth=0)}))"),
    )
    return [f"{z} = {value}"]


# Branches


def _branch(scope):
    lines = [f"if {condition(scope)}:", *block(scope)]
    if scope.chance(0.15):
        lines += [f"elif {condition(scope)}:", *block(scope, 1)]
    return lines + _otherwise(scope, 0.4)


def _otherwise(scope, probability):
    return ["else:", *block(scope, 1)] if scope.chance(probability) else []


def _jump(scope):
    """What would end the program waits for a rare condition, so that most calls go on."""
    kind = scope.kind()
    rare = f"{number(scope, kind, 1)} == {scope.pick([7, 9, 11])} and {condition(scope, 0)}"
    value = number(scope, scope.returns, 1) if scope.returns else RESULTS
    error = scope.pick(["ValueError('no')", "KeyError", "IndexError(f'{s} is too far')"])

    def when(test, jump):
        return [f"if {test}:", *(block(scope, 1) if scope.chance(0.3) else []), f"    {jump}"]

    return scope.either(
        (8 * scope.in_loop, lambda: when(condition(scope), scope.pick(["break", "continue"]))),
        (3, lambda: when(condition(scope) if scope.returns else rare, f"return {value}")),
        (1, lambda: when(rare, f"raise {error}")),
        (1, lambda: [f"assert not ({rare}), 'no'"]),
    )


def _late_name(scope):
    """Only some paths bind it, and nearly always only those read it."""
    name, flag, kind = scope.fresh("late"), scope.fresh("flag"), scope.kind()
    binding = [f"{flag} = {condition(scope)}", f"if {flag}:", f"    {name} = {number(scope, kind)}"]
    test = f"{flag} or s == 3" if scope.chance(0.3) else flag
    return [*binding, *simple(scope), f"if {test}:", *indented(keep(scope, name, kind))]


# Loops


def counted(scope, size, function="range", margins=1):
    """The header of a loop over indices of an axis, and the scope of its body.

    `margins` weighs the ranges that leave room for a counter's neighbours.
    """
    if scope.long_loops <= 0:
        raise Unavailable
    i, n = scope.fresh("i"), size

    def triangle():
        j = scope.pick(name for name, x in scope.counters.items() if x == size)
        band = f"max({j} - 2, 0), min({j} + 2, {n})"
        return scope.pick([j, f"{j} + 1", f"{j}, {n}", f"{j} + 1, {n}", f"{j}, 0, -1", band])

    trimmed = {bounds.format(n): offsets for bounds, offsets in _TRIMMED.items()}
    bounds = scope.either(
        (8, lambda: n),
        (3 * margins, lambda: scope.pick(trimmed)),
        (1.5, lambda: scope.pick([f"0, {n}, 2", f"{n} - 1, -1, -1", f"{n} // 2, {n}"])),
        (5, triangle),
        (1, lambda: f"{index(scope, size)} % {n}, {n}"),
        (2 * scope.is_hazardous, lambda: scope.pick([f"{n} + 1", f"{n} + s", f"-s, {n}"])),
    )
    offsets = {i: trimmed[bounds]} if bounds in trimmed else {}
    return f"for {i} in {function}({bounds}):", scope.counting(i, size).plus(offsets=offsets)


def _range_loop(scope):
    function = "falsely.prange" if scope.is_hazardous and scope.chance(0.4) else "range"
    header, inner = counted(scope, scope.size(), function)
    return [header, *block(inner, 3), *_otherwise(scope, 0.12)]


def _short_loop(scope):
    i, bound = scope.fresh("i"), f"{number(scope, 'int', 0)} % 4"
    steps = scope.pick(["range(3)", f"range({bound})", f"range(4, {bound}, -1)", "(1, 3)"])
    return [f"for {i} in {steps}:", *block(scope.counting(i)), *_otherwise(scope, 0.12)]


def _sequence_loop(scope):
    if scope.long_loops <= 0:
        raise Unavailable
    array, i, e, f = scope.pick(scope.arrays), *map(scope.fresh, "iee")
    size, inner = array.shape[0], scope.but(in_loop=True, long_loops=scope.long_loops - 1)
    first = line(scope, array, size)

    def over(header, scope=inner, **constants):
        return [f"for {header}:", *block(scope.plus(constants=constants))]

    def zipped():
        other = line(scope, scope.pick(scope.arrays), scope.size())
        header = f"{e}, {f} in zip({first.sliced()}, {other.sliced('1:')})"
        return over(header, **{e: first.dtype, f: other.dtype})

    def rows():
        row = Array.named(e, array.dtype, array.shape[1:], array.memory, array.is_writable)
        return over(f"{e} in {array.sliced()}", inner.plus(row, row, row))

    def grid():
        both = scope.counting(i, size).counting(f, array.shape[1])
        return over(f"{i}, {f} in np.ndindex({', '.join(array.shape)})", both)

    def items():
        name, kinds = scope.pick(scope.lists.items())
        taken = _unpacked(scope, kinds)
        return over(f"{', '.join(taken)} in {name}", inner.but(lists={}), **taken)

    one, vector = {e: first.dtype}, first.sliced()
    return scope.either(
        (2, lambda: over(f"{e} in {scope.pick([vector, f'reversed({vector})'])}", **one)),
        (2, lambda: over(f"{i}, {e} in enumerate({vector})", scope.counting(i, size), **one)),
        (1, zipped),
        (3 * (len(array.shape) == 2), rows),
        (len(array.shape) == 2 and scope.long_loops > 1, grid),
        (5, items),
    )


def _while_loop(scope):
    i, size = scope.fresh("i"), scope.size()
    is_long = scope.long_loops > 0 and scope.chance(0.5)
    last, inner = (f"{size} - 1", scope.counting(i, size)) if is_long else (3, scope.counting(i))
    header = scope.pick([f"{i} < {last}", f"{i} < {last} and {condition(inner, 0)}", "True"])
    guard = [f"if {i} > {last}:", "    break"] * (header == "True")
    start = [f"{i} = -1", f"while {header}:", *indented([f"{i} += 1", *guard])]
    return [*start, *block(inner), *_otherwise(scope, 0.2), *keep(scope, i, "int")]


def _total(scope):
    """A sum that starts as a Python number, as people write it, and takes its terms' type."""
    name, kind = scope.fresh("total"), scope.kind()
    header, inner = counted(scope, scope.size())
    start = scope.pick(["0.0" if is_float(kind) else "0", constant(scope, kind, "0")])
    term = [f"{name} += {number(inner, kind)}"]
    if scope.chance(0.25):
        term = [f"if {condition(inner)}:", *indented(term)]
    after = keep(scope, f"{spelled(kind)}({name})", kind)
    return [f"{name} = {start}", header, *indented(term), *after]


# Helpers


def _helper(scope):
    """A function of the module, or a closure. It is defined where it is called."""
    serial, kind, is_closure = next(scope.serials), scope.kind(), scope.chance(0.3)
    inner = scope.but(returns=kind, in_loop=False, totals={}, pair=(), stretchy=None)
    body = [*block(inner), f"    return {number(inner, kind, 1)}"]
    tree = ast.parse("\n".join(["def _():", *body]))
    names = [x for x in ast.walk(tree) if isinstance(x, ast.Name) and _is_older(x.id, serial)]
    passed = ", ".join(sorted({x.id for x in names if not is_closure or _is_bound(x)}))
    call = f"{'closure' if is_closure else 'helper'}{serial}({passed})"
    value = scope.fresh("e")
    return [f"def {call}:", *body, f"{value} = {call}", *keep(scope, value, kind)]


def _is_older(name, serial):
    """The names that a program starts with are single letters, and the others are numbered."""
    numbered = re.fullmatch(r"[a-z]+(\d+)", name)
    return int(numbered[1]) < serial if numbered else len(name) == 1


def _is_bound(name):
    return isinstance(name.ctx, ast.Store)
