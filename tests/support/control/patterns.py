"""Nests as numerical code spells them, which an optimiser raises, splits, distributes or reorders.

Their bodies are plain, so that it does so, and now and then just wrong for it.
"""

from .expressions import condition, constant, converted, element, interior, literal, number
from .scopes import Array, spelled
from .statements import counted, indented, keep


def _nested(headers, body):
    for header in reversed(headers):
        body = [header, *indented(body)]
    return body


def _loop_function(scope, is_independent):
    promise = "pt.prange" if is_independent else "falsely.prange" if scope.is_hazardous else "range"
    return scope.pick(["range", "range", promise])


def _local_copy(scope, array):
    return Array.named(scope.fresh("new"), array.dtype, array.shape)


# Stencils


def stencil(scope):
    """In place as in Gauss-Seidel, from a copy, or between two arrays that swap at each sweep."""
    target, sweeps = scope.writable(), [f"for {scope.fresh('i')} in range({scope.pick([2, 's'])}):"]
    if scope.chance(0.2):
        return _nested(sweeps * scope.chance(0.25), _sweep(scope, target, target))
    source, whole = _local_copy(scope, target), target.sliced()
    old = source.sliced()
    if scope.chance(0.75):
        body = [f"{old} = {whole}.copy()", *_sweep(scope, target, source)]
        return _nested(sweeps * scope.chance(0.25), body)
    new = (spare := _local_copy(scope, target)).sliced()
    return [
        f"{old}, {new} = {whole}.copy(), np.zeros_like({whole})",
        *_nested(sweeps, [*_sweep(scope, spare, source), f"{old}, {new} = {new}, {old}"]),
        f"{target.at(*':' * len(target.shape))} = {old}",
    ]


def _sweep(scope, target, source):
    radius, counters = scope.pick([1, 1, 2]), [scope.fresh("i") for _ in target.shape]
    axes, is_trimmed = [*zip(counters, target.shape, strict=True)], scope.chance(0.3)
    margin = radius - (scope.is_hazardous and scope.chance(0.3))
    headers = [
        f"for {i} in {_loop_function(scope, source is not target)}"
        f"({f'{margin}, {n} - {margin}' if is_trimmed else n}):"
        for i, n in scope.rng.sample(axes, len(axes))
    ]
    make = _taps if is_trimmed else scope.pick([_bordered, _bordered, _extended, _window, _window])
    return _nested(headers, make(scope, target.at(*counters), source, axes, radius))


def _taps(scope, target, source, axes, radius, spelling="{i} + {k}"):
    def tap():
        offsets = (scope.rng.randint(-radius, radius) for _ in axes)
        at = (
            spelling.format(i=i, n=n, k=k).replace("+ -", "- ") if k else i
            for (i, n), k in zip(axes, offsets, strict=True)
        )
        return source.at(*at) + f" * {literal(scope, source.dtype)}" * scope.chance(0.2)

    others = (f" {scope.pick('++-')} {tap()}" for _ in range(scope.rng.randint(1, 3)))
    return [f"{target} {scope.pick(['=', '=', '+='])} {tap()}{''.join(others)}"]


def _extended(scope, *stencil):
    """The border is repeated, periodic or mirrored."""
    spellings = ["min(max({i} + {k}, 0), {n} - 1)", "({i} + {k}) % {n}", "abs({i} + {k}) % {n}"]
    return _taps(scope, *stencil, scope.pick(spellings))


def _bordered(scope, target, source, axes, radius):
    taps, edge = _taps(scope, target, source, axes, radius), f"{target} = "
    edges = [[edge + constant(scope, source.dtype)], [f"{edge}{target} + 1"]]
    r = radius - (scope.is_hazardous and scope.chance(0.3))
    inside = scope.pick(["{r} <= {i} < {n} - {r}", "{i} >= {r} and {i} + {r} < {n}"])
    low, high = scope.pick(
        [("{i} < {r}", "{i} >= {n} - {r}"), ("{i} - {r} < 0", "{i} + {r} > {n} - 1")]
        + [("{i} == 0", "{i} == {n} - 1")] * 2 * (r == 1)
    )

    def joined(word, test):
        return f" {word} ".join(test.format(i=i, n=n, r=r) for i, n in axes)

    def branch(header, body):
        return [f"{header}:", *indented(body)]

    outside, rest = f"if {joined('or', f'{low} or {high}')}", branch("else", taps)
    sides = branch(f"if {joined('or', low)}", edges[0])
    return scope.pick(
        [
            branch(f"if {joined('and', inside)}", taps),
            branch(f"if {joined('and', inside)}", taps) + branch("else", scope.pick(edges)),
            branch(outside, scope.pick(edges)) + rest,
            branch(outside, ["continue"]) + taps,
            sides + branch(f"elif {joined('or', high)}", edges[1]) + rest,
        ]
    )


def _window(scope, target, source, axes, radius):
    """Loops over the neighbours, which are cut short or tested at the border."""
    total, style, headers, at = scope.fresh("t"), scope.rng.randrange(3), [], []
    for i, n in axes:
        k, beyond = scope.fresh("i"), " + 1" * (scope.is_hazardous and scope.chance(0.2))
        if style == 0:
            bounds = f"max({i} - {radius}, 0), min({i} + {radius + 1}, {n}{beyond})"
            headers.append(f"for {k} in range({bounds}):")
            at.append(k)
        else:
            headers.append(f"for {k} in range(-{radius}, {radius + 1}):")
            headers += [f"if 0 <= {i} + {k} < {n}{beyond}:"] * (style == 1)
            at.append(f"{i} + {k}" if style == 1 else f"min(max({i} + {k}, 0), {n} - 1{beyond})")
    if scope.chance(0.5):
        headers.sort(key=lambda header: header.startswith("if"))
    step = scope.pick(["{} += {}", "{} += {}", "{0} = max({0}, {1})", "{0} = min({1}, {0})"])
    body = _nested(headers, [step.format(total, source.at(*at))])
    return [f"{total} = {constant(scope, source.dtype)}", *body, f"{target} = {total}"]


# Dependences


def dependences(scope):
    """Stores near the counters, into two arrays that the same nest reads, and through a scalar."""
    first = scope.writable()
    second, carried = _local_copy(scope, first), scope.fresh("t")

    def operand(scope):
        return carried if scope.chance(0.12) else element(scope, scope.pick([first, second]))

    def store(scope):
        if scope.chance(0.15):
            test, inner = interior(scope) if scope.chance(0.6) else (condition(scope, 0), scope)
            return [f"if {test}:", *indented(store(inner))]
        value = scope.pick(["{} + 1", "{} + {}", "{} - {}", "max({}, {})"])
        operands = (operand(scope) for _ in "xy")
        return [f"{operand(scope)} {scope.pick(['=', '=', '=', '+='])} {value.format(*operands)}"]

    def nest(scope, sizes):
        if not sizes:
            return [x for _ in range(scope.rng.randint(1, 3)) for x in store(scope)]
        header, inner = counted(scope, sizes[0], _loop_function(scope, False), margins=3)
        before, after = (store(inner) * (len(sizes) > 1 and scope.chance(0.25)) for _ in "xy")
        return [header, *indented(before + nest(inner, sizes[1:]) + after)]

    return [
        f"{second.sliced()} = {first.sliced()} + 1",
        f"{carried} = {constant(scope, first.dtype)}",
        *nest(scope, scope.rng.sample(first.shape, len(first.shape))),
        f"{first.at(*':' * len(first.shape))} -= {second.sliced()} + {second.sliced()}",
        *keep(scope, carried, first.dtype) * scope.chance(0.5),
    ]


def contraction(scope):
    """Products summed into a vector or a matrix, with the loops in any order, or triangular."""
    target = scope.writable()
    others = [x for x in scope.arrays if x.memory != target.memory or scope.chance(0.1)]
    inner, headers, counters = scope.but(arrays=tuple(others), variables={}, long_loops=3), [], {}
    axes = [*enumerate([*target.shape, scope.size()])]
    for axis, size in scope.rng.sample(axes, len(axes)):
        is_independent = axis < len(target.shape) and all(x.memory != target.memory for x in others)
        header, inner = counted(inner, size, _loop_function(scope, is_independent))
        headers.append(header)
        counters[axis] = [*inner.counters][-1]
    at = target.at(*(counters[axis] for axis in range(len(target.shape))))
    factors = " * ".join(number(inner, target.dtype, 0) for _ in "xy")
    return _nested(headers, [f"{at} {scope.pick(['+=', '+=', '-='])} {factors}"])


# Computed places


def histogram(scope):
    bins = scope.writable()
    header, inner = counted(scope, scope.size(), _loop_function(scope, False))
    names = [scope.fresh("e") for _ in bins.shape]
    kind = scope.dtype()
    lines = [f"{x} = {converted(inner, number(inner, kind, 1), kind, 'int')}" for x in names]
    spellings = ["{} % {}", "min(max({}, 0), {} - 1)", "{}"] + ["{}"] * scope.is_hazardous
    spelling, pairs = scope.pick(spellings), [*zip(names, bins.shape, strict=True)]
    at = bins.at(*(spelling.format(*pair) for pair in pairs))
    step = scope.pick(["{} += 1", "{} += {}", "{} += {}", "{0} = max({0}, {1})", "{} = {}"])
    update = [step.format(at, number(inner, bins.dtype, 0))]
    if spelling == "{}" and not (scope.is_hazardous and scope.chance(0.6)):
        update = _nested([f"if 0 <= {x} < {size}:" for x, size in pairs], update)
    return _nested([header], lines + update)


def compaction(scope):
    """A cursor moves on at some steps, or at all of them."""
    target, cursor = scope.writable(), scope.fresh("t")
    size, *rest = target.shape
    header, inner = counted(scope, scope.size() if scope.is_hazardous else size)
    store = f"{target.at(cursor, *['-1'] * len(rest))} = {number(inner, target.dtype, 1)}"
    test, advance = [f"if {condition(inner, 0)}:"], [f"{cursor} += 1"]
    body = scope.pick(
        [_nested(test, [store, *advance]), [store, *_nested(test, advance)], [store, *advance]]
    )
    return [f"{cursor} = 0", *_nested([header], body), *keep(scope, cursor, "int")]


def flattened(scope):
    """Two counters make one index, which different steps may or may not share."""
    target = scope.pick(x for x in scope.arrays if x.is_writable and len(x.shape) == 2)
    (h, w), flat = target.shape, scope.fresh("new")
    distinct = ["{i} * {w} + {j}", "{j} * {h} + {i}", "-1 - {i} * {w} - {j}"]
    shared = ["{i} + {j}", "{i} - {j}", "{i} * ({w} - 1) + {j}", "{i} * {w} + {j} // 2"]
    spelling = scope.pick(distinct * 2 + shared + ["{i} * s + {j}"] * 5 * scope.is_hazardous)
    inner, headers = scope.but(variables={}), []
    for size in h, w:
        header, inner = counted(inner, size, _loop_function(scope, spelling in distinct))
        headers.append(header)
    i, j = inner.counters
    at = spelling.format(i=i, j=j, h=h, w=w)
    store = f"{flat}[{at}] {scope.pick(['=', '+='])} {number(inner, target.dtype, 1)}"
    return [
        f"{flat} = np.zeros({h} * {w}, {spelled(target.dtype)})",
        *_nested(headers, [store]),
        f"{target.at(':', ':')} = {flat}.reshape({h}, {w})",
    ]


def search(scope):
    """Whether any step meets a condition, or all do, perhaps for each element of a vector."""
    flag, outer, headers = scope.fresh("flag"), scope, []
    if scope.chance(0.5):
        target = scope.pick(x for x in scope.arrays if x.is_writable and len(x.shape) == 1)
        others = tuple(x for x in scope.arrays if x.memory != target.memory)
        header, outer = counted(scope, *target.shape, _loop_function(scope, True))
        own = {target.at(*outer.counters): target.dtype}
        outer = outer.but(arrays=tuple(x._replace(is_writable=False) for x in others))
        outer, headers = outer.but(variables=own), [header]
    header, inner = counted(outer, outer.size())
    test, start = condition(inner), scope.chance(0.5)
    setting = [f"if {test}:", f"    {flag} = {not start}"]
    word, sign = ("and", "&") if start else ("or", "|")
    body = scope.pick(
        [
            setting,
            [*setting, "    break"],
            [f"{flag} = {flag} {word} bool({test})"],
            [f"{flag} {sign}= bool({test})"],
        ]
    )
    lines = [f"{flag} = {start}", *_nested([header], body), *keep(outer, f"int({flag})", "int")]
    return _nested(headers, lines)
