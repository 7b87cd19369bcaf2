"""The steps of a random program. Each gives an expression that uses the value `x` of program `p`.

One that finds nothing to choose from raises IndexError or ValueError, and another is tried.
"""

from modes import DTYPES, words

from opkiln.ir import dtypes

_BOUNDS = [0, 1, 1, 2, 3, 5, 8, -1, -1, -2, -3, -9, 40, -40, 2**63 - 1, -(2**63)]
_RARER = ["{} // {}", "{} % {}", "{} ^ {}", "{} == {}", "xp.minimum({}, {})", "{} >> {}"]


def _unary(p, x):
    forms = [
        "-{0}",
        "abs({0})",
        "{0} + 1",
        "{0} * s",
        "{0} % 3",
        "{0} // 2",
        "{0} > 0",
        "{0} == 2",
        "xp.clip({0}, 1, 5)",
        "xp.floor(xp.tanh({0}) * 2.5)",
        "xp.floor(xp.sqrt(abs({0})))",
        "~{0}",
        "{0} >> 1",
        "{0} << 3",
        "{0} // s",
        "xp.isnan({0})",
        "xp.real({0})",
        "xp.where(xp.isfinite({0}), {0}, 0)",
        f"abs({{0}}).astype(xp.{dtypes.parse(p.rng.choice(['bool', 'i32', 'i64', 'f32', 'f64']))})",
        f"({{0}} % 7).astype({dtypes.parse(p.rng.choice([*DTYPES, 'bf16'])).name!r})",
    ]
    return p.rng.choice(forms).format(x)


def _combined(p, x, y):
    forms = ["{} + {}", "{} - {}", "{} * {}", "xp.maximum({}, {})", "{} < {}", "{0} * {1} + {0}"]
    forms += ["xp.where({0} > 1, {0}, {1})", p.rng.choice(_RARER)]
    return p.rng.choice(forms).format(
        *(z if z.isalnum() else f"({z})" for z in p.rng.sample([x, y], 2))
    )


def _binary(p, x):
    return _combined(p, x, p.like(x, lambda a, b: len(b) <= len(a) and a[len(a) - len(b) :] == b))


def _outer(p, x):
    y = p.room(x, p.rng.choice(p.made))
    return _combined(p, f"{x}[..., {'None, ' * p.rank(y)}]", y)


def _along(p, x, item):
    return f"{x}[{':, ' * p.axis(x)}{item}]"


def _shifted(p, x):
    before = ":, " * p.axis(x)
    pairs = [("1:", ":-1"), (":", "::-1"), (":", ":1"), (":", "-1:"), (":-2", "2:")]
    return _combined(p, *(f"{x}[{before}{item}]" for item in p.rng.choice(pairs)))


def _reduction(p, x, keepdims):
    fn = p.rng.choice(["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all"])
    axes = tuple(p.rng.sample(range(p.rank(x)), p.rng.randint(1, p.rank(x))))
    axis = p.rng.choice([None, -1, -1, p.axis(x), p.axis(x) if "arg" in fn else axes])
    return f"xp.{fn}({x}, axis={axis}, keepdims={keepdims})"


def _reduce(p, x):
    return _reduction(p, x, p.rng.random() < 0.2)


def _normalise(p, x):
    return _combined(p, x, _reduction(p, p.like(x, lambda a, b: a == b), keepdims=True))


def _passes(p, x):
    """Like softmax: a costly value that several passes over a row need."""
    costly = f"xp.floor(xp.tanh(xp.astype({_normalise(p, x)}, xp.float32)) * 2.5)"
    return _combined(p, costly, _reduction(p, x, keepdims=True).replace(f"({x},", f"({costly},"))


def _slice(p, x):
    def bound():
        size = f"{x}.shape[{p.axis(x)}]"
        choices = ["", "", "", "s", f"{size} // 2", f"{size} - s", *p.rng.sample(_BOUNDS, 4)]
        return p.rng.choice(choices)

    return _along(
        p, x, f"{bound()}:{bound()}:{p.rng.choice([1, 1, 1, 2, 3, 4, 5, -1, -1, -2, -4])}"
    )


def _view(p, x):
    order = p.rng.sample(range(p.rank(x)), p.rank(x))
    forms = [
        f"xp.permute_dims({x}, {order})",
        f"{x}.T",
        f"xp.flip({x})",
        f"xp.broadcast_to({x}, ({p.rng.choice(['2', '9', 'abs(s)'])}, *{x}.shape))",
        f"xp.broadcast_to({x}[..., None], (*{x}.shape, {p.rng.choice([1, 3, 17])}))",
        _along(p, x, p.rng.choice(["None", "0", "-1", "1", "s"])),
    ]
    return p.rng.choice(forms)


def _reshape(p, x):
    axis, rank = p.axis(x), p.rank(x)
    sizes = [f"{x}.shape[{n}]" for n in range(rank)]
    merged = [*sizes[:axis], " * ".join(sizes[axis : axis + 2]), *sizes[axis + 2 :]]
    shape = p.rng.choice([["-1"], merged, p.rng.sample(sizes, rank), ["-1", sizes[axis]]])
    factor = p.rng.choice([2, 3, 4, 8])
    blocks = f"{x}.ravel()[: {x}.size // {factor} * {factor}].reshape(-1, {factor})"
    return blocks if p.rng.random() < 0.2 else f"{x}.reshape({', '.join(shape)})"


def _concat(p, x):
    axis = p.axis(x)

    def fits(a, b):
        return len(a) == len(b) and a[:axis] + a[axis + 1 :] == b[:axis] + b[axis + 1 :]

    if p.rng.random() < 0.3:
        return f"xp.stack([{x}, {p.like(x, lambda a, b: a == b)}], axis={p.rng.choice([axis, -1])})"
    pieces = [x, *(p.like(x, fits) for _ in range(p.rng.randint(1, 2)))]
    return f"xp.concat([{', '.join(p.rng.sample(pieces, len(pieces)))}], axis={axis})"


def _gather(p, x):
    axis, y = p.axis(x), p.room(x, p.rng.choice(p.made))

    def index(axis):
        size, whole = f"{x}.shape[{axis}]", f"xp.astype({y}, xp.int64)"
        forms = [f"{whole} % {size}", f"{whole} % {size} - {size}", f"{whole} % 2", whole]
        return p.rng.choice(forms)

    last = p.rank(x) - 1
    forms = [
        f"{x}[{':, ' * axis}{index(axis)}]",
        f"{x}[{':, ' * axis}xp.arange({x}.shape[{axis}])[::{p.rng.choice([1, -1, 2])}]]",
        f"{x}[{index(0)}, ..., {index(last)}]",
        f"{x}[{index(0)}, {index(min(1, last))}]",
        f"{x}[..., [0, -1, 1]]",
        f"{x}[xp.argmax({x}.reshape({x}.shape[0], -1)[:, :3], axis=0)]",
    ]
    return p.rng.choice(forms)


def _mask(p, x):
    axis, test = p.rng.choice([0, p.axis(x)]), p.rng.choice(["> 0", "> 7", "% 2 == 0", "< 99"])
    mask = f"{p.like(x, lambda a, b: b and a[axis : axis + len(b)] == b)} {test}"
    forms = [
        f"{x}[{':, ' * axis}{mask}]",
        f"{x}[{':, ' * axis}{mask}]",
        f"{x}[{':, ' * axis}xp.nonzero({mask})[0]]",
        f"xp.nonzero({mask}, as_tuple=False)",
        f"xp.nonzero({mask})[-1]",
    ]
    return p.rng.choice(forms)


def _matmul(p, x):
    if p.rng.random() < 0.5:
        y = p.like(x, lambda a, b: a and 0 < len(b) < 3 and a[-1] == b[0])
        return f"xp.matmul({x}, {y})"
    if p.rng.random() < 0.5:
        y = p.like(x, lambda a, b: len(b) > 1 and a[-1:] == b[-1:] and b[:-2] in ((), a[:-2]))
        return f"xp.matmul({x} % 5, {y}.mT)"
    return f"xp.matmul({x}.mT, {p.like(x, lambda a, b: a[:-1] == b[:-1])})"


def _positions(p, x):
    axis = p.axis(x)
    after = "None, " * (p.rank(x) - axis - 1)
    return _combined(p, x, f"(xp.arange({x}.shape[{axis}])[:, {after}] % 5)")


def _move(p, x):
    axis, y = p.axis(x), p.like(x, lambda a, b: a == b)
    widths = [(p.rng.randrange(3), p.rng.choice([0, 1, 9])) for _ in range(p.rank(x))]
    forms = [
        f"xp.roll({x}, {p.rng.choice(['1', '-3', 's'])}, axis={axis})",
        f"xp.pad({x}, {widths}, {p.rng.choice(words('constant edge reflect symmetric wrap'))!r})",
        f"xp.repeat({x}, {p.rng.choice(['2', 'abs(s) % 3'])}, axis={axis})",
        f"xp.repeat({x}, xp.arange({x}.shape[{axis}]) % 3, axis={axis})",
        f"xp.tile({x}, (2, 1))",
        f"xp.{p.rng.choice(['tril', 'triu'])}({x}, k=s)",
        f"xp.diff({x}, axis={axis})",
        f"xp.take_along_axis({x}, xp.astype({y} > 1, xp.int64) - 1, axis={axis})",
    ]
    return p.rng.choice(forms)


def _transpose(p, x):
    """Where what is read and what is written are dense along different axes."""
    moved = f"xp.permute_dims({x}, {p.rng.sample(range(p.rank(x)), p.rank(x))})"
    forms = [f"{moved}.copy()", f"{moved} + 1", f"xp.astype({moved}, xp.float32)"]
    if p.rng.random() < 0.3:
        return _combined(p, f"{x}.T", p.like(x, lambda a, b: a == b[::-1]))
    return p.rng.choice(forms)


def _cumulative(p, x):
    axis = p.rng.choice([-1, p.axis(x)])
    forms = [
        f"xp.cumulative_sum({x}, axis={axis})",
        f"xp.cumulative_sum({x}, axis={axis}, include_initial=True)",
        f"xp.cumulative_sum({x}.ravel() > 0)",
        f"xp.cumulative_prod(xp.sign(xp.real({x}) * 2 + 1), axis={axis})",
        f"xp.prod(xp.sign(xp.real({x}) * 2 + 1), axis={axis})",
    ]
    return p.rng.choice(forms)


def _order(p, x):
    axis, y = p.rng.choice([-1, p.axis(x)]), p.rng.choice(p.made)
    if "c" in (p.dtype(x).kind, p.dtype(y).kind):
        raise ValueError("complex numbers have no order")
    options = f"axis={p.rng.choice([axis, axis, None])}, descending={p.rng.random() < 0.3}"
    forms = [
        *[f"xp.sort({x}, {options})", f"xp.argsort({x}, {options})"] * 2,
        f"xp.topk({x}, {p.rng.choice(['1', '2', 'abs(s)'])}, {axis})[{p.rng.randrange(2)}]",
        f"xp.searchsorted(xp.sort({x}, None), {y}, side={p.rng.choice(['left', 'right'])!r})",
        f"xp.unique_counts({x})[{p.rng.randrange(2)}]",
    ]
    return p.rng.choice(forms)


def _write(p, x):
    axis, y = p.axis(x), p.like(x, lambda a, b: a == b)
    before, new = ":, " * axis, p.next_name
    picks, source = f"xp.arange({x}.shape[{axis}]) // 3", f"xp.astype({y} % 5, {x}.dtype)"
    part = before + p.rng.choice(["1:", "::2", ":s", "::-3", "0", "s", "-2:"])
    statements = [
        f"{new}[{part}] = {p.rng.choice(['1', f'{source}[{part}]'])}",
        f"{new}[{part}] += {x}[{part}]",
        f"{new}[{before}1:] = {new}[{before}:-1]",
        f"{new}[{y} > 2] = {p.rng.choice(['0', f'{source}[{y} > 2]'])}",
        f"{new}[{before}{picks}] = {source}",
    ]
    if p.rng.random() < 0.2:
        return f"xp.scatter_add({x}, {picks}, {source}, {axis})"
    return "; ".join([f"{x}.copy()", *p.rng.sample(statements, p.rng.choice([1, 1, 2]))])


# Loops. A body keeps its state's dtype and shape.


def _next_state(p, c, t, alone=True):
    """From the state `c` and a value `t` that broadcasts to it. Elements mix unless `alone`."""
    forms = ["({c} + {t}) % 7", "xp.maximum({c}, {t})", "({c} * {t} + s % 3) % 11", "{t}"]
    forms += ["xp.where({t} > 0, {c} + 1, {t}) % 50", "{c}", "{c} - {t}"]
    forms += ["xp.fori_loop(0, s % 4, lambda j, d: xp.astype((d + j) % 9, d.dtype), {c} + {t})"]
    if not alone:
        forms += ["({c} + xp.sum({t})) % 5", "(xp.flip({c}) + {t}) % 7", "xp.roll({c}, 1) + 1"]
        forms += ["xp.cumulative_sum(({c} + {t}).ravel()).reshape({c}.shape) % 9"]
    value = p.rng.choice(forms).format(c=c, t=t)
    return f"xp.astype(xp.broadcast_to({value}, {c}.shape), {c}.dtype)"


def _scan(p, x):
    axis, alone = p.axis(x), p.rng.random() < 0.7
    first = p.rng.choice(
        [f"xp.sum({x}, axis={axis}) % 5", f"xp.zeros_like(xp.sum({x}, axis={axis}))"]
    )
    if p.rng.random() < 0.3:
        step = f"(c[1], {_next_state(p, 'c[0]', 't', alone)}), c[0] + c[1]"
        part = p.rng.choice(["[0][1]", "[1]"])
        return f"xp.scan(lambda c, t: ({step}), ({first}, {first}), {x}, axis={axis}){part}"
    step = f"{_next_state(p, 'c', 't', alone)}, {p.rng.choice(['c', 'c * t', 't > c'])}"
    return f"xp.scan(lambda c, t: ({step}), {first}, {x}, axis={axis})[{p.rng.choice([0, 1, 1])}]"


def _fori_loop(p, x):
    axis, y = p.axis(x), p.like(x, lambda a, b: a == b)
    item = f"{y}[{':, ' * axis}i, None]"
    stop, t = p.rng.choice(
        [("s", y), ("3", f"({y} + i % 3)"), (f"{x}.shape[{axis}]", item), ("s", item)]
    )
    body = _next_state(p, "c", t, alone=p.rng.random() < 0.6)
    return f"xp.fori_loop({p.rng.choice([0, 0, 1, -2])}, {stop}, lambda i, c: {body}, {x})"


def _while_loop(p, x):
    """The second state counts the steps of each element, or of each row, or of the whole."""
    y, lead = p.like(x, lambda a, b: a == b), p.rng.choice([p.rank(x), p.axis(x)])
    rest = (*range(lead, p.rank(x)),)
    test = p.rng.choice(["c[0] != 3", f"c[0] < {y} + 4", "c[0] % 4 != 0"])
    cond = f"(c[1] < {p.rng.choice(['6', 's'])}) & xp.any({test}, axis={rest})"
    body = f"{_next_state(p, 'c[0]', y, alone=lead > 0)}, c[1] + 1"
    state = f"{x}, xp.zeros({x}.shape[:{lead}], xp.int32)"
    return f"xp.while_loop(lambda c: {cond}, lambda c: ({body}), ({state}))[{p.rng.randrange(2)}]"


# These round, so each ends its chain.


def _floats(p, x):
    return f"xp.astype({x} % 7, xp.{p.rng.choice(['float32', 'float32', 'float64'])})"


def _math(p, x):
    names = words("exp expm1 log log1p sin cos tanh atan asinh erf sigmoid sqrt")
    return f"xp.{p.rng.choice(names)}(xp.astype(xp.real({x}), xp.float32) / 8)"


def _statistic(p, x):
    name = p.rng.choice(words("softmax softmax log_softmax layer_norm logsumexp mean var"))
    return f"xp.{name}({_floats(p, x)}, axis={p.rng.choice([-1, -1, p.axis(x)])})"


def _attention(p, x):
    def fits(a, b):
        return len(a) == len(b) > 1 and a[:-2] + a[-1:] == b[:-2] + b[-1:]

    keys = p.like(x, fits)
    v = p.like(keys, lambda a, b: a[:-1] == b[:-1])
    q, k, v = (f"(xp.astype({z} % 7, xp.float32) - 3)" for z in (x, keys, v))
    scores = f"xp.matmul({q}, {k}.mT) / {p.rng.choice([1, 8, 64])}"
    if p.rng.random() < 0.4:
        causal = f"xp.arange({x}.shape[-2])[:, None] >= xp.arange({keys}.shape[-2]) + s % 2"
        scores = f"xp.where({causal}, {scores}, -xp.inf)"
    return f"xp.matmul(xp.softmax({scores}), {v})"


ROUNDING = [_math, _statistic, _statistic, _attention]
LOOPS = [_scan, _fori_loop, _while_loop]
STEPS = [
    *[_unary, _binary, _reduce, _normalise, _slice, _view] * 3,
    *[_reshape, _concat, _gather, _mask, _matmul, _move, _write] * 2,
    *[_outer, _shifted, _positions, _passes, _passes, _transpose, _cumulative, _order],
    *ROUNDING,
]
#: What a program with sizes beyond a register tile and a cache block is made of.
BLOCKED = [*[_matmul] * 4, *[_attention, _transpose] * 2, _statistic, _cumulative, _order]
BLOCKED += [_unary, _binary, _normalise, _view]
