"""Loops of the kinds that a compiler vectorises, threads or makes into a GPU's grid.

The scope of an independent step has only its own part of each array that the loop writes, so
whatever is generated in it keeps `prange`'s promise. A near miss has the whole arrays as well.
"""

from . import statements
from .expressions import condition, constant, converted, element, interior, literal, number, tensor
from .scopes import PYTHON, is_float


def nest(scope):
    target = scope.writable()
    size = scope.pick(target.shape)
    is_independent = scope.chance(0.5 if scope.is_hazardous else 0.8)
    promise = "pt.prange" if is_independent else "falsely.prange" if scope.is_hazardous else "range"
    header, inner = statements.counted(scope, size, scope.pick(["range", promise]))
    step = _private(inner, target, size)
    step, sums = _with_array_total(scope, step) if scope.chance(0.2) else (step, [])
    if not is_independent:
        step = step.plus(target._replace(is_writable=scope.chance(0.4)))
    body = _step(step.but(depth=scope.depth - 1))
    if scope.chance(0.25):
        body += _step(step.but(depth=0))
    return [header, *statements.indented(body + sums)]


def _private(scope, target, size):
    """The scope of a step of the innermost loop, which writes `target` and perhaps one more."""
    i = [*scope.counters][-1]
    second = scope.pick(x for x in scope.arrays if x.is_writable and size in x.shape)
    written = {second.memory: second, target.memory: target}
    parts = [x.fixed(x.shape.index(size), i) for x in written.values()]
    shared = [x._replace(is_writable=False) for x in scope.arrays if x.memory not in written]
    # An outer step's own elements belong to no one step of this loop.
    outer = {x: kind for x, kind in (scope.variables | scope.totals).items() if "[" not in x}
    totals = dict(scope.rng.sample([*outer.items()], min(len(outer), scope.pick([0, 1, 1, 2]))))
    readable = {x: kind for x, kind in outer.items() if x not in totals | scope.totals}
    return scope.but(
        constants=scope.constants | readable,
        variables={x.at(): x.dtype for x in parts if not x.shape},
        arrays=(*shared, *(x for x in parts if x.shape)),
        totals=totals,
        lists={},
        pair=(),
        stretchy=None,
    )


def _with_array_total(outer, step):
    """A statement that adds to all of an array from outside, which the step then cannot read."""
    shared = {x.memory for x in step.arrays if not x.is_writable}
    whole = (x for x in outer.arrays if x.is_writable and x.sliced().isidentifier())
    total = outer.pick(x for x in whole if x.memory in shared)
    step = step.but(arrays=tuple(x for x in step.arrays if x.memory != total.memory))
    return step, [f"{total.sliced()} += {tensor(step, total.dtype, total.shape)}"]


def _step(scope):
    def guarded():
        test, inner = interior(scope) if scope.chance(0.4) else (condition(scope), scope)
        body = _step(inner.but(depth=scope.depth - 1))
        if scope.chance(0.3):
            return [f"if not ({test}):", "    continue", *body]
        otherwise = ["else:", *statements.indented(_step(scope.but(depth=0)))]
        return [f"if {test}:", *statements.indented(body), *otherwise * scope.chance(0.4)]

    has_room = scope.depth > 0
    return scope.either(
        (4, lambda: _elementwise(scope)),
        (3, lambda: accumulation(scope)),
        (3, lambda: _shared_value(scope)),
        (8 * has_room, lambda: nest(scope)),
        (4 * has_room, lambda: _inner_reduction(scope)),
        (3 * has_room, lambda: _private_state(scope)),
        (2.5 * has_room, guarded),
        (1 + 2 * scope.irregularity, lambda: statements.statement(scope)),
    )


def _elementwise(scope):
    target, kind = scope.pick(scope.variables.items())
    return [f"{target} {scope.pick(['=', '=', '+='])} {number(scope, kind, 3)}"]


def _shared_value(scope):
    """It goes both to the step's element and into a total."""
    (target, kind), e = scope.pick(scope.variables.items()), scope.fresh("e")
    value = f"{number(scope, kind, 3)} - {number(scope, kind, 2)}"
    return [f"{e} = {value}", *_into_total(scope, e, kind), f"{target} = {e}"]


def _into_total(scope, text, kind):
    total, wanted = scope.pick(scope.totals.items())
    form = scope.pick(["{} += {}", "{} += {}", "{0} = max({0}, abs({1}))", "{0} = min({0}, {1})"])
    return [form.format(total, converted(scope, text, kind, wanted))]


def _inner_reduction(scope):
    """Into a variable of the step, or straight into its element."""
    header, inner = statements.counted(scope, scope.size())
    if scope.chance(0.3):
        target, kind = scope.pick(scope.variables.items())
        before = after = []
    else:
        target, kind = scope.fresh("t"), scope.kind()
        before = [f"{target} = {constant(scope, kind)}"]
        after = statements.keep(scope, target, kind)
        if scope.totals and scope.chance(0.4):
            after += _into_total(scope, target, kind)
    inner = inner.but(variables={}, totals={target: kind})
    return [*before, header, *statements.indented(_reducing(inner, target, kind)), *after]


def _reducing(scope, target, kind):
    def windowed():
        k = scope.fresh("i")
        body = _reducing(scope.counting(k).but(depth=0), target, kind)
        return [f"for {k} in range({scope.pick([2, 3, 's'])}):", *statements.indented(body)]

    return scope.either(
        (5, lambda: accumulation(scope)),
        (3, lambda: extreme(scope.but(variables={target: kind}))),
        (scope.depth > 0, windowed),
    )


def _private_state(scope):
    """Any loop on a variable of the step, so that lanes take different numbers of steps."""
    name, kind = scope.fresh("t"), scope.kind()
    inner = scope.plus(variables={name: kind}).but(depth=min(scope.depth, 2))
    loop = scope.either(
        (scope.irregularity, lambda: statements.loop(inner)),
        (0.5, lambda: _escape(inner.but(variables={name: kind}), name, kind)),
    )
    return [f"{name} = {number(scope, kind, 1)}", *loop, *statements.keep(scope, name, kind)]


def _escape(scope, name, kind):
    """It iterates one variable until that passes a bound, as for the Mandelbrot set."""
    i = scope.fresh("i")
    test = f"{name} {scope.pick(['<', '>', '!='])} {number(scope, kind, 0)}"
    step = f"    {name} = {name} {scope.pick('+-')} {number(scope.counting(i), kind, 1)}"
    loop = scope.pick(
        [
            [f"{i} = 0", f"while {i} < 5 and {test}:", step, f"    {i} += 1"],
            [f"for {i} in range(s + 3):", f"    if {test}:", "        break", step],
        ]
    )
    return loop + statements.keep(scope, i, "int") * scope.chance(0.5)


def accumulation(scope):
    name, kind = scope.pick(scope.totals.items())
    lines = scope.either(
        (8, lambda: [f"{name} {scope.pick(['+=', '+=', '-='])} {number(scope, kind)}"]),
        (1, lambda: [f"{name} += {literal(scope, kind)}"]),
        (2, lambda: extreme(scope.but(variables={name: kind}))),
        (1, lambda: [f"{name} *= {_factor(scope, kind)}"]),
    )
    if scope.chance(0.2):
        return [f"if {condition(scope)}:", *statements.indented(lines)]
    return lines


def _factor(scope, kind):
    """One that keeps a product from vanishing, and from overflowing unless it wraps."""
    if is_float(kind) or kind == "int":
        return f"(-1 if {condition(scope, 0)} else 1)"
    return f"({number(scope, kind, 1)} | 1)"


def extreme(scope):
    """A running minimum or maximum, in each of its spellings, which differ for NaN."""
    name, kind = scope.pick(scope.variables.items())
    value, e = number(scope.but(variables={}), kind, 1), scope.fresh("e")
    function, sign = scope.pick([("max", ">"), ("min", "<"), ("max", ">="), ("min", "<=")])
    replacing = [f"{e} = {value}", f"if {e} {sign} {name}:", f"    {name} = {e}"]

    def with_position():
        at = scope.pick(x for x, k in scope.variables.items() if k == "int" and x != name)
        return [*replacing, f"    {at} = {scope.pick([*scope.counters][-1:])}"]

    return scope.either(
        (5, lambda: [f"{name} = {function}({name}, {value})"]),
        (1, lambda: [f"{name} = {function}({value}, {name})"]),
        (kind not in PYTHON, lambda: [f"{name} = np.{function}imum({name}, {value})"]),
        (1, lambda: replacing),
        (2, with_position),
    )


def reduction(scope):
    """A loop, or a nest of two, that only accumulates or finds extremes."""
    function = scope.pick(["range", "range", "pt.prange"])
    header, inner = statements.counted(scope, scope.size(), function)
    if function != "range":
        inner = inner.but(arrays=tuple(x._replace(is_writable=False) for x in inner.arrays))
    name, kind = scope.pick((x, k) for x, k in scope.variables.items() if "[" not in x)

    def sums():
        return accumulation(inner.but(variables={}, totals={name: kind}))

    def scatter():
        array = inner.writable()
        return [f"{element(inner, array)} += {number(inner, array.dtype, 1)}"]

    forms = [(3, sums), (3, lambda: extreme(inner)), (1, scatter), (3, lambda: reduction(inner))]
    body = scope.either(*forms)
    return [header, *statements.indented(body)]
