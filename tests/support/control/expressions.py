"""Random numbers, conditions, indices and arrays, as source text. None has a side effect."""

import numpy as np

from opkiln.ir import dtypes

from .scopes import PYTHON, Unavailable, is_float, spelled

#: Each row has slices of equal length, of an axis of size `n`.
_WINDOWS = [
    [":", ":", "::-1"],
    ["1:", ":-1"],
    ["2:", "1:-1", ":-2"],
    ["::2", "::-2"],
]
#: The same, for a counter `i` of that axis.
_MOVING_WINDOWS = [
    [":{i}", ":{i}", "{n} - {i}:"],
    ["{i}:", ":{n} - {i}"],
    ["{i} + 1:"],
    ["{i}:{i} + 3"],
    ["max({i} - 2, 0):{i} + 1"],
]
#: Tests of a counter, with what may then be added to it.
_INTERIORS = {
    "{i} > 0": [-1],
    "{i} != 0": [-1],
    "{i} >= 2": [-1, -2],
    "{i} < {n} - 1": [1],
    "{i} + 2 < {n}": [1, 2],
    "0 < {i} < {n} - 1": [-1, 1],
}
_COMPARISONS = ["<", ">", "<=", ">=", "!=", "=="]
#: Small multiples of any of these overflow 32 or 64 bits, as bytes.
_FAR = [2**31, 2**32, 2**60, 2**61, -(2**61)]


def literal(scope, kind):
    """A Python number, which an operand of type `kind` converts."""
    return str(scope.pick([0.5, 1.0, 2.0, -1.5, 3.0] if is_float(kind) else [1, 2, 3, 5]))


def constant(scope, kind, text=None):
    text = text or literal(scope, kind)
    return text if kind in PYTHON else f"{spelled(kind)}({text})"


def number(scope, kind, depth=2):
    if not depth or scope.chance(0.25):
        return _leaf(scope, kind)

    def part(other=kind):
        return number(scope, other, depth - 1)

    def two(form):
        return lambda: form.format(part(), part())

    def with_literal(*forms):
        return lambda: scope.pick(forms).format(part(), literal(scope, kind))

    def at_border():
        test, inner = interior(scope)
        return f"({_leaf(inner, kind)} if {test} else {constant(scope, kind)})"

    is_whole = not is_float(kind)
    return scope.either(
        (5, two(scope.pick(["({} + {})", "({} - {})"]))),
        (4, lambda: f"({_leaf(scope, kind)} * {_leaf(scope, kind)})"),
        (3, with_literal("({} + {})", "({} * {})", "({1} - {0})")),
        (2, two(scope.pick(["min({}, {})", "max({}, {})"]))),
        (1, lambda: f"({part()} if {condition(scope, depth - 1)} else {part()})"),
        (1, at_border),
        (1, lambda: f"abs({part()})"),
        (0.3, two(scope.pick(["({} or {})", "({} and {})"]))),
        (2 * is_whole, with_literal("({} % {})", "({} // {})", "({} >> {})", "({} & {})")),
        (0.5 * is_whole, two(scope.pick(["({} ^ {})", "({} | {})"]))),
        (0.1 * is_whole, two(scope.pick(["({} // {})", "({} % {})"]))),
        (0.7 * is_float(kind), lambda: scope.pick(["({} / 2)", "(-{})"]).format(part())),
        (1, lambda: f"({part()} + {part(_narrower(scope, kind))})"),
        (0.3, lambda: constant(scope, kind, f"max({part()}, 0)")),
        (0.3, lambda: constant(scope, kind, condition(scope, 0)) if kind not in PYTHON else part()),
        (1, lambda: converted(scope, part(other := scope.kind()), other, kind)),
        (1.5 * scope.irregularity * (kind not in PYTHON), lambda: _reduction(scope, kind)),
    )


def converted(scope, text, source, kind):
    """A float goes through Python's `int`, as NumPy makes any integer of one that does not fit."""
    if source == kind:
        return text
    if is_float(source) and not is_float(kind):
        text, source = f"{scope.pick(['int', 'int', 'math.floor', 'round'])}({text})", "int"
    if source == "int" and kind not in (*PYTHON, "i64") and scope.chance(0.98):
        text = f"{text} % 100"
    return text if source == kind else f"{spelled(kind)}({text})"


def _narrower(scope, kind):
    """A type that NumPy promotes to `kind`."""
    if kind in PYTHON:
        return "int"
    wide, others = dtypes.parse(kind), (x for x in scope.kinds if x not in PYTHON)
    found = [x for x in others if np.result_type(dtypes.parse(x), wide) == wide and x != kind]
    return scope.pick(found + ["int"] * (kind in ("i64", "f32", "f64")))


def _leaf(scope, kind):
    def named(table):
        return lambda: scope.pick(name for name, x in table.items() if x == kind)

    def cast():
        array = scope.pick(x for x in scope.arrays if is_float(x.dtype) <= is_float(kind))
        return converted(scope, element(scope, array), array.dtype, kind)

    return scope.either(
        (6, lambda: element(scope, _array(scope, kind))),
        (2, named(scope.variables)),
        (2, named(scope.constants)),
        (1, lambda: _item(scope, kind)),
        (1, cast),
        (0.3, lambda: constant(scope, kind)),
    )


def _array(scope, dtype):
    """One that the counters index is likelier."""
    found, sizes = [x for x in scope.arrays if x.dtype == dtype], {*scope.counters.values()}
    return scope.pick(found + [x for x in found if {*x.shape} <= sizes] * 4)


def _item(scope, kind):
    name = scope.pick(scope.lists)
    if kind == "int" and scope.chance(0.5):
        return f"len({name})"
    item = f"{name}[{scope.pick(['-1', '0', index(scope, f'len({name})')])}]"
    if isinstance(kinds := scope.lists[name], tuple):
        item += f"[{scope.pick(n for n, x in enumerate(kinds) if x == kind)}]"
    elif kinds != kind:
        raise Unavailable
    return item if scope.chance(0.05) else f"({item} if {name} else {constant(scope, kind)})"


def _reduction(scope, kind):
    """Of a vector. Sums of narrow integers are wider, and an empty vector has no extreme."""
    size = scope.size()
    slices = window(scope, size)

    def vector(depth):
        return tensor(scope, kind, (size,), [slices], depth)

    def whole():
        return tensor(scope, kind, (size,), [_WINDOWS[0]], 1)

    return scope.either(
        (3 * (kind in ("i64", "f32", "f64")), lambda: f"{vector(1)}.sum()"),
        (1, lambda: f"({vector(0)} @ {vector(0)})"),
        (1, lambda: f"{whole()}.{scope.pick(['min', 'max'])}()"),
        (kind == "i64", lambda: f"np.argmax({whole()})"),
    )


def condition(scope, depth=1):
    kind = scope.kind()

    def part():
        return number(scope, kind, depth)

    def compared(right):
        return f"{part()} {scope.pick(_COMPARISONS)} {right}"

    def two(form):
        return lambda: form.format(condition(scope, 0), condition(scope, 0))

    return scope.either(
        (4, lambda: compared(literal(scope, kind))),
        (3, lambda: compared(_leaf(scope, kind))),
        (0.5, lambda: f"{literal(scope, kind)} <= {part()} < {_leaf(scope, kind)}"),
        (1.5, lambda: f"{scope.pick(scope.counters)} % {scope.pick([2, 3])}"),
        (2, lambda: _position(scope)),
        (0.7 * is_float(kind), lambda: f"{scope.pick(['np', 'not math'])}.isnan({part()})"),
        (0.5, lambda: scope.pick(["{}", "not {}", "len({}) < 4"]).format(scope.pick(scope.lists))),
        (2 * depth, two(scope.pick(["({} and {})", "({} or {})", "not ({} and {})"]))),
    )


def _position(scope):
    """A test of a counter, which splits its range."""
    i, n = scope.pick(scope.counters.items())
    other = scope.pick([0, 2, "s", f"{n} - 1", f"{n} // 2", f"{n} - {i}", *scope.counters])
    left = scope.pick([i, i, i, f"{i} + 1", f"2 * {i}", f"s - {i}"])
    return f"{left} {scope.pick(_COMPARISONS)} {other}"


def interior(scope):
    """A test that a counter is away from a border, and the scope in which it has passed."""
    i, n = scope.pick(scope.counters.items())
    test, offsets = scope.pick(_INTERIORS.items())
    return test.format(i=i, n=n), scope.plus(offsets={i: offsets})


def element(scope, array):
    return array.at(*(index(scope, size) for size in array.shape))


def index(scope, size):
    """Nearly always in range if the axis is not empty, unless the program is hazardous."""

    def counter(*forms):
        i = scope.pick(name for name, x in scope.counters.items() if x == size)
        return scope.pick(forms).format(i=i, n=size)

    def neighbour():
        i = scope.pick(x for x in scope.offsets if scope.counters[x] == size)
        offset = scope.pick(scope.offsets[i]) * (1 + (scope.is_hazardous and scope.chance(0.1)))
        return f"{i} {'+-'[offset < 0]} {abs(offset)}"

    def integer():
        """It has no computed index itself, so that expressions end."""
        names = [x for x, kind in (scope.constants | scope.variables).items() if kind == "int"]
        names = [x for x in names if x != size]
        steps = scope.counters.items()
        arrays = [x for x in scope.arrays if not is_float(x.dtype)]
        elements = [x.at(i) for x in arrays for i, n in steps if x.shape == (n,)]
        return scope.pick(names + [f"int({x})" for x in elements] * 3)

    def wild():
        return scope.either(
            (4, integer),
            (2, lambda: f"{scope.pick(scope.counters)} + {scope.pick(['s', 1, 2])}"),
            (2, lambda: counter("2 * {i}", "-{i} - 2", "{i} * s", "{n} - {i}", "{i} - {n} - s")),
            (1, lambda: f"{integer()} * {scope.pick(_FAR)}"),
            (1, lambda: scope.pick([size, f"-{size} - 1", f"{size} - s"])),
        )

    near = ["{i} - 1", "{n} - 1 - {i}", "-{i}", "{i} // 2", "({i} + 1) % {n}", "max({i} - 2, 0)"]
    return scope.either(
        (30, lambda: counter("{i}")),
        (25, neighbour),
        (2 + 4 * scope.irregularity, lambda: counter(*near, "min({i} + 1, {n} - 1)")),
        (3 * scope.irregularity, lambda: f"{integer()} % {size}"),
        (2, lambda: scope.pick(["0", "0", "-1", "-1", "1"])),
        (1 + scope.irregularity if scope.is_hazardous else 0.03, wild),
    )


def window(scope, size):
    """Slices of an axis that are as long as one another."""

    def moving():
        i = scope.pick(name for name, x in scope.counters.items() if x == size)
        return [x.format(i=i, n=size) for x in scope.pick(_MOVING_WINDOWS)]

    def unrelated():
        i = scope.pick(x for x, kind in scope.constants.items() if kind == "int")
        return [scope.pick([f":{i}", f"{i}:", f"-{i}:", f"{i}:{i} + 4", f"{i}::-1"])]

    return scope.either(
        (2, lambda: _WINDOWS[0]),
        (2, lambda: scope.pick(_WINDOWS)),
        (5, moving),
        (4 if scope.is_hazardous else 1, unrelated),
    )


def line(scope, array, size):
    """A vector of that size: the array, or one of its rows or columns."""
    axis = scope.pick(n for n, x in enumerate(array.shape) if x == size)
    if len(array.shape) == 1:
        return array
    return array.fixed(1 - axis, index(scope, array.shape[1 - axis]))


def tensor(scope, dtype, shape, windows=None, depth=1):
    """As big as an array of `shape` under one slice from each of `windows`. It may be a view."""
    windows = windows or [[":"]] * len(shape)
    if not depth or scope.chance(0.2):
        return _operand(scope, dtype, shape, windows)

    def part():
        return tensor(scope, dtype, shape, windows, depth - 1)

    def other():
        axis = scope.rng.randrange(len(shape))
        return scope.either(
            (3, part),
            (2, lambda: _leaf(scope, dtype)),
            (1, lambda: literal(scope, dtype)),
            (2 * (len(shape) == 2), lambda: broadcast(axis)),
        )

    def broadcast(axis):
        return _operand(scope, dtype, [shape[axis]], [windows[axis]]) + ["[:, None]", ""][axis]

    return scope.either(
        (6, lambda: f"({part()} {scope.pick('+-+-*')} {other()})"),
        (1, lambda: f"np.{scope.pick(['minimum', 'maximum'])}({part()}, {other()})"),
        (1, lambda: f"np.where({part()} > {literal(scope, dtype)}, {part()}, {other()})"),
        (0.5, lambda: f"abs({part()})"),
    )


def _operand(scope, dtype, shape, windows):
    def fits(x):
        has_sizes = shape[0] in x.shape if len(shape) == 1 else {*x.shape} == {*shape}
        return has_sizes and len(x.shape) >= len(shape) and is_float(x.dtype) <= is_float(dtype)

    found = [x for x in scope.arrays if fits(x)]
    array = scope.pick(found + [x for x in found if x.dtype == dtype] * 5)
    slices = [scope.pick(x) for x in windows]
    if len(shape) == 1:
        text = line(scope, array, shape[0]).sliced(*slices)
    elif array.shape == tuple(shape):
        text = array.sliced(*slices)
    else:
        text = f"{array.sliced(*reversed(slices))}.T"
    return text if array.dtype == dtype else f"{text}.astype({spelled(dtype)})"
