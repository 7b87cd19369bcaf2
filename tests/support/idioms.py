"""The statements of a random routine, and the scenes in which they come together.

A form is source text that `holes.py` fills in. One that NumPy refuses is dropped, and another is
tried. In it, `np.` is NumPy on every engine, and `xp.` is `pt` on ours.
"""

import re
from textwrap import dedent


def _forms(text, pattern="@"):
    """A form on each line, or in each paragraph. It takes the place of the `@` in `pattern`."""
    text = dedent(text).strip()
    forms = (pattern.replace("@", form) for form in text.split("\n\n" if "\n\n" in text else "\n"))
    return [re.sub(r"\{(\w+)\}", r"{_.\1}", form) for form in forms]


def _values(text, mark=""):
    return _forms(text, "{new} = @" + mark)


_FRESH = _values("""
    {x}.copy()
    {x}.copy()
    {x}.T.copy()
    np.array({x})
    np.copy({x})
    {x} + 1
    {x} * 2
    -{x}
    {x} {op} {operand}
    {x} {op} {y}
    {x}.T + 1
    {x} / 10
    {x}.astype({dtype})
    {x}.T.astype({x}.dtype)
    np.zeros_like({x})
    np.full_like({x}.T, 3)
    xp.zeros({x}.shape, {x}.dtype)
    np.where({mask}, {x}, {y})
    np.maximum({x}, {operand})
    np.concatenate([{x}, {y}], axis={axis})
    np.sort({x}, axis={axis})
    {x}[{picks}]
    {x}[{mask}]
    {x} + 1j
""")

_SCALARS = _values("""
    {x}[{element}]
    {x}[{element}]
    {x}.max()
    np.min({x})
    {x}.sum()  # exact
    np.sum({x})  # exact
    {x}.mean()  # exact
    {x}.ravel() @ {y}.ravel()  # exact
    {x}.argmax()
    np.count_nonzero({x})
    np.any({mask})
    {x}.max() {op} {scalar}
    np.array({x}.max())
    np.asarray({x}[{element}])
    {x}[{element}, ...]
    xp.zeros((), {x}.dtype)
    np.where({x}.max() > 1, {x}.min(), 2)
""") + _forms("""
    {new} = {other} = {x}.max()
    {new} = {other} = {x}[{element}]
    {new} = {other} = {x}.mean()  # exact
    {new}, {other} = {x}.min(), {x}.max()
""")

#: These give the same object, a view or a copy, or a scalar or a 0-d array.
_ALIASES = _values("""
    {x}
    {x}[...]
    {x}[()]
    {x}[None]
    {x}.T
    {x}.copy()
    +{x}
    np.asarray({x})
    np.asanyarray({x})
    np.asarray({x}, dtype={dtype})
    np.array({x})
    np.ascontiguousarray({x})
    {x}.astype({x}.dtype, copy=False)
    {x}.astype({dtype}, copy=False)
    np.astype({x}, {x}.dtype, copy=False)
    {x}.real
    {x}.imag
    np.real({x})
    np.imag({x})
    {x}.conj()
    {x}.ravel()
    np.ravel({x})
    {x}.flatten()
    {x}.reshape(-1)
    np.reshape({x}, {x}.shape[::-1])
    {x}.reshape({x}.shape)
    {x}.squeeze()
    np.squeeze({x}[None], 0)
    np.expand_dims({x}, -1)
    np.transpose({x})
    np.flip({x})
    np.atleast_1d({x})
    np.atleast_2d({x})
    np.broadcast_to({x}, (2, *{x}.shape))
    {x}.round()  # real
    {x}.clip(-50, 50)
""")

_VIEWS = _values("""
    {x}[{key}]
    {x}[{key}]
    {x}[{key}]
    {x}[{i}]
    {x}[{i}]
    {x}[{i}]
    {x}[:, {j}]
    {x}[{i}][{j}]
    {x}[{key}].ravel()
    {x}.T.ravel()
    {x}.T.reshape(-1)
    {x}[{key}].reshape(-1, 1)
    {x}.reshape({x}.shape[0], -1)
    np.ascontiguousarray({x}[{key}])
    np.ascontiguousarray({x}.T)
    {x}.mT
    {x}.swapaxes(0, {axis})
    np.swapaxes({x}, 0, -1)
    np.moveaxis({x}, 0, -1)
    np.matrix_transpose({x})
    {x}.diagonal()
    np.diagonal({x}, 1)
    np.diag({x})
    np.einsum("ij->ji", {x})
    np.einsum("ii->i", {x})
    np.fliplr({x})
    np.flipud({x})
    np.rot90({x})
    np.atleast_3d({x})
    np.split({x}, [1], axis={axis})[1]
    np.array_split({x}, 2)[0]
    np.hsplit({x}, [1])[0]
    np.vsplit({x}, [1])[1]
    np.broadcast_arrays({x}, {y})[0]
    np.lib.stride_tricks.sliding_window_view({x}, 2, axis={axis})
    np.take({x}, {i}, axis=0)
    np.roll({x}, 0)
    np.tile({x}, 1)
    np.diff({x}, 0, axis={axis})
    np.concatenate([{x}])
    np.pad({x}, 0)
""")

#: Memory orders, which decide whether the `_RESHAPES` give a view.
_ORDERS = _values("""
    {x}.T
    {x}.transpose({order})
    {x}.transpose({order})
    {x}[{key}]
    {x}[{key}]
    {x}[:, None]
    {x}.T + 1
    {x}.transpose({order}) * 2
    {x} + {operand}
    {x} + {y}.T.copy().T
    {x}[..., None] + {vector}
    {x}[{key}] + 1
    {x}.astype({dtype})
    np.array({x})
    np.copy({x})
    np.ones_like({x})
    np.where({mask}, {x}, 0)
    np.broadcast_to({x}, (2, *{x}.shape))
    np.stack([{x}, {y}], axis={axis})
    {x}.max(axis={axis})
    {x}[:, [0, -1]]
    {x}[..., {integers} % {x}.shape[-1]]
""")

_RESHAPES = _values("""
    {x}.ravel()
    {x}.reshape(-1)
    {x}.reshape(-1)
    {x}.T.ravel()
    {x}.reshape({x}.shape[0], -1)
    {x}.reshape(-1, {x}.shape[-1])
    np.reshape({x}, {x}.shape[::-1])
    np.ascontiguousarray({x})
""")

#: These rebind a scalar, and write an array.
_UPDATES = _forms("""
    {x} {op}= {operand}
    {x} {op}= {operand}
    {x} {op}= {scalar}
    {x} += 1
    {x} *= 2
    {x} *= {operand}  # exact
    {x} /= 10
    {x} //= 2
    {x} %= 3
    {x} |= {operand}
    {x} ^= 1
    {x} <<= 1
    {x} *= c; {rounded} = {x}.copy()
""")

_WRITES = _forms("""
    {x}[...] = {value}
    {x}[...] {op}= {operand}
    {x}[:] = {source}
    {x}[{element}] = {value}
    {x}[{element}] {op}= {value}
    {x}[{i}] = {value}
    {x}[{i}] += 1
    {x}[{i}][{j}] += 1
    {x}[{i}][{j}] {op}= {value}
    {x}[{i}][{j}] = {value}
    {x}[{i}][1:] = {value}
    {x}[:, {j}] {op}= {value}
    {x}[{key}] = {value}
    {x}[{key}] = {source}[{key}]
    {x}[{key}] {op}= {y}[{key}]
    {x}[{key}] *= 2
    {x}[{key}][...] = {value}
    {x}[1:] = {x}[:-1]
    {x}[1:] {op}= {x}[:-1]
    {x}[::-1] {op}= {x}
    {x}[0], {x}[{i}] = {x}[{i}], {x}[0]
    {x}[[0, -1]] = {x}[[-1, 0]]
    {x} -= {x}[{i}]
    {x} += {x}.T
    {x}[{mask}] = {value}
    {x}[{mask}] {op}= {value}
    {x}[{mask}][...] = 0
    {x}[{picks}] += 1
    {x}[{picks}] = {value}
    {x}[{picks}][0] = 7
    {x}.T[0] = {value}
    {x}.ravel()[0] = {value}
    {x}.reshape(-1)[::2] += 1
    {x}.flatten()[0] = 7
    {x}.real[...] = 1
    {x}.imag[0] = 2
    {x}[{key}].fill({value})
    {x}.sort(axis={axis})
    {x}[{key}].sort()
    np.add({x}, {operand}, out={x})
    np.subtract({y}, {operand}, out={x})
    np.negative({x}[::-1], out={x})
    np.maximum({x}[{key}], {y}[{key}], out={x}[{key}])
    np.multiply({y}, 2, out={x}, where={mask})
    np.clip({y}, 1, 4, out={x})
    np.cumsum({twin}, axis={axis}, out={x})  # exact
    np.sum({twin}, axis=0, out={x}[0, ...])  # exact
    np.copyto({x}, {y}, where={mask})
    np.fill_diagonal({x}, {value})
    np.add.at({x}, {picks}, 1)  # exact
    np.subtract.at({x}, {picks}, {value})  # exact
""")

_PYTHON_LOOPS = _forms("""
    {new} = {rows}
    for row in {new}:
        row {op}= {scalar}

    {new} = {rows}
    for row in {new}:
        row -= row.min()

    {new} = {rows}
    for place, row in enumerate({new}):
        row[0] = place

    {new} = {rows}
    for row, mirror in zip({new}, {new}[::-1]):
        row += mirror

    {new} = {rows}
    {other}, last = {new}
    last += 1

    {new} = {rows}
    {other} = np.unstack({new})[1]

    {new} = {other} = {x}[0]
    for place in range(2):
        {other} += {x}[place]

    {new} = 0
    for row in {rows}:
        {new} += row

    total, seen = {x}[0], []
    for place in range(2):
        seen.append(total)
        total {op}= {y}[place]
    {new} = np.stack(seen)

    {new} = xp.zeros((3, 3), np.int64)
    states = {integers} % 3
    for place in range(-1, 1):
        {new}[states[place]][states[place + 1]] += 1

    for place in range(2):
        {x}[place] += {x}[place - 1]

    table = np.zeros(2)
    {new} = {x}[..., None] + table
    table[1] = 5
    {other} = {new} + table

    table = np.zeros(2)
    seen = xp.asarray(table)
    table[1] = 5
    {new} = {x}[..., None] + seen
""")

#: These keep their order, so they may add anything.
_LOOPS = _forms("""
    def step(total, item):
        before = total
        total {op}= item
        return total, before
    {new}, {other} = xp.scan(step, {start}, {x}.ravel())

    def step(total, row):
        before = total
        total += row.max()
        return total, total - before
    {new}, {other} = xp.scan(step, {start}, {x})

    def step(total, row):
        before = total[...]
        total {op}= row
        return total, before
    {new}, {other} = xp.scan(step, {x}[0], {x})

    def step(state, item):
        low, high = state
        last = high
        high += item
        low -= last
        return (low, high), last
    first = {start}
    {new} = xp.scan(step, (first, first), {vector})[1]

    def step(last, item):
        item -= last
        last += item
        return last, item
    {new} = xp.scan(step, {start}, {vector})[1]

    def body(i, total):
        total {op}= {vector}[i]
        return total
    {new} = {start}
    {other} = xp.fori_loop(0, {vector}.shape[0], body, {new})

    def body(i, state):
        older, newer = state
        older = newer
        newer += {vector}[i]
        return older, newer
    first = {vector}[0]
    {new}, {other} = xp.fori_loop(1, {vector}.shape[0], body, (first, first))

    def body(i, counts):
        counts[states[i]][states[i + 1]] += 1
        return counts
    states = {integers} % 3
    {new} = xp.fori_loop(0, states.shape[0] - 1, body, xp.zeros((3, 3), {dtype}))

    def body(i, table):
        row = table[i]
        row {op}= table[i - 1]
        return table
    {new} = xp.fori_loop(1, {x}.shape[0], body, {x})

    def body(i, table):
        held = table[i]
        table[i] = table[0]
        table[0] = held
        return table
    {new} = xp.fori_loop(0, {x}.shape[0], body, {x})

    def body(i, table):
        flat = table.ravel()
        flat[i] {op}= {x}.ravel()[i]
        return table
    {new} = xp.fori_loop(0, {x}.size // 2, body, {x})

    def step(total, item):
        total += edge[-1]
        return total, total + item
    {new} = {x}.copy()
    edge = {new}.ravel()[::2]
    {new} += 1
    {other} = xp.scan(step, {x}.max(), {vector})[1]

    def body(state):
        count, total = state
        place = count
        count += 1
        total += {vector}[place]
        return count, total
    {new}, {other} = xp.while_loop(lambda state: state[0] < {vector}.shape[0], body, (0, {start}))

    def step(state, item):
        total, lost = state
        term = item * c
        more = total + term
        return (more, lost + (term - (more - total))), lost
    {new} = xp.scan(step, ({vector}[0] * 0.0, {vector}[0] * 0.0), {vector})[1]
""")

#: A product with two uses, or in a sum of just two, is not fused. Each element here shows both.
_PRODUCTS = _forms(
    """
    t - t.min()
    t.max() - t
    t - t.max(axis={axis}, keepdims=True)
    np.sqrt(t - t.min(axis={axis}, keepdims=True))
    t - t[0]
    t - t[{i}]
    t - t[::-1]
    t[1:] - t[:-1]
    t - np.roll(t, 1, axis={axis})
    t - np.sort(t, axis={axis})
    t - np.maximum.accumulate(t, axis={axis})
    t - np.median(t)
    t[..., None] - t[..., None, :]
    t - np.floor(t)
    (t + {y}) - t
    (t + 1) / (abs(t) + 1)
    np.where(t > {y}, t - {y}, 0)
    np.diff(t, axis={axis})
    np.flatnonzero(np.diff(t.ravel()))
    np.count_nonzero(t - t.max())
    (t - t.max() == 0).argmax(axis={axis})
    xp.fori_loop(0, s % 3 + 1, lambda i, rest: rest - t, t)
    """,
    "t = {product}\n{new} = @  # real",
) + _values(
    """
    np.diff({product}, axis={axis})
    {x} * {x} - {twin} * {twin}
    {factor} ** 2 - {twin} ** 2
    np.sqrt(abs({x} * {x} - {twin} * {twin}))
    {x} * c - {twin} * c
    {x} * {twin} - {x} * {x}
    {x} * 1.1 + {twin} * -1.1
    np.flatnonzero({x} * c - {twin} * c)
    {x} * {y} + {y} * -{x}
    {x} * {y}[::-1] - {y} * {x}[::-1]
    {x}[1:] * c - {x}[:-1] * c
    """,
    "  # real",
)
#: Here a result is the second use, so later statements may do anything with the product.
_PRODUCTS += _forms("{new} = {product}; {witness} = {new}.copy()") * 4

#: NumPy's functions whose bits are fixed for any data.
_FUNCTIONS = _values(
    """
    np.concatenate([{x}, {y}], axis={axis})
    np.stack([{x}, {y}], axis={axis})
    np.vstack([{x}, {y}])
    np.hstack([{x}, {y}])
    np.dstack([{x}, {y}])
    np.column_stack([{x}, {y}])
    np.append({x}, {any})
    np.roll({x}, s, axis={axis})
    np.tile({x}, (2, 1))
    np.repeat({x}, 2, axis={axis})
    np.pad({x}, 1)
    np.pad({x}, (2, 1), mode="edge")
    np.tril({x}, k=s)
    np.triu({x})
    np.diag({vector}, 1)
    np.meshgrid({vector}, {integers})[1]
    np.ones_like({x}) + np.size({x}) - np.ndim({x})
    {x} + np.arange(np.shape({x})[-1])
    {x} + np.eye({x}.shape[-1])[0] + np.identity({x}.shape[-1])[-1]
    {x} - np.ones({x}.shape) + np.zeros({x}.shape[-1])
    {x} + np.full({x}.shape, {scalar})
    np.add({x}, 1, out=np.empty_like({x}))
    {x} + np.can_cast({x}.dtype, np.float32) + np.iscomplexobj({x}) + np.isrealobj({x})
    {x}.astype(np.result_type({x}, {any}))
    np.where({mask}, {x}, {y})
    np.select([{mask}, {x} > 2], [{x}, {y}], 1)
    np.nonzero({mask})[-1]
    np.flatnonzero({mask})
    np.argwhere(np.atleast_1d({mask}))
    np.compress(({mask}).ravel(), {x})
    np.take({x}, {picks}, axis=0)
    np.take({x}, {integers}, mode="clip")
    np.take_along_axis({x}, np.argsort({y}, axis={axis}, stable=True), axis={axis})
    np.unravel_index({x}.argmax(), {x}.shape)[0]
    np.sort({x}, axis=None)
    np.argsort({x}, axis={axis}, stable=True)
    np.searchsorted(np.sort({vector}), {x}, side="right")
    np.searchsorted(np.sort({x}.ravel()), {x}.max())
    np.digitize({x}, np.sort({vector}))
    np.digitize({x}, [-1, 0.3, 2], right=True)
    np.unique({x})
    np.unique({x}, return_index=True)[1]
    np.unique_all({x}).inverse_indices
    np.unique_counts({x}).counts
    np.unique_inverse({x}).values
    np.sort(np.unique_values({x}))
    np.isin({x}, {any})
    np.isin({x}, [1, 2, 0.3])
    np.bincount({integers} % 5, minlength=3)
    np.histogram({x}, [-2, 0, 0.3, 1, 7])[0]
    np.histogram({x}, 4, (-8, 8))[0]
    np.max({x}, {axes})
    np.min({x}, {axes})
    np.amax({x}, {axes}, initial=1, where={mask})
    np.amin({x}, {axes})
    np.ptp({x}, {axes})
    np.all({x}, {axes})
    np.any({mask}, {axes})
    np.argmax({x}, {axes})
    np.argmin({x}, {axes})
    np.count_nonzero({x}, axis={axis})
    np.median({x}, {axes})
    np.nanmax({x}, {axes})
    np.nanmin({x}, {axes})
    np.prod(({mask}) + 1.0, {axes})
    np.nanprod(np.sign({x}), {axes})
    np.cumprod(np.sign({x}), axis={axis})
    np.cumulative_prod(({mask}) + 1, axis={axis})
    np.maximum.reduce({x}, axis={axis})
    np.logical_xor.reduce({mask}, axis={axis})
    np.minimum.accumulate({x}, axis={axis})
    np.subtract.outer({vector}, {x})
    np.clip({x}, 0, {y})
    np.round({x})
    np.around({x} / 3, 1)
    np.fix({x})
    np.nan_to_num({x}, posinf=9, neginf=-9)
    np.isposinf({x}) | np.isneginf({y})
    np.isclose({x}, {y})
    np.where(np.allclose({x}, {y}), {x}, 0)
    np.diff({x}, axis={axis})
    np.diff({x}, 2, axis={axis}, prepend=0)
    np.fmax({x}, {y})
    np.fmod({x}, 3)
    np.divmod({x}, 2)[1]
    np.modf({x})[0]
    np.heaviside({x}, 1)
    np.sqrt(np.abs({x}))
    np.add({x}, {y}, dtype=np.float64)
    {x} / (abs({y}) + 1)
    {x} == {operand}
    {x} < {operand}
    """,
    "  # real",
)

#: Those that add in any order.
_FUNCTIONS += _values(
    """
    np.sum({x}, {axes})
    np.sum({x}, {axes}, where={mask})
    np.add.reduce({x}, axis={axis}, dtype=np.float64)
    np.nansum({x}, {axes})
    np.mean({x}, {axes})
    np.nanmean({x}, {axes})
    np.average({x}, {axes}, weights=abs({y}) + 1)
    np.cumsum({x})
    np.cumulative_sum({x}, axis={axis}, include_initial=True)
    np.nancumsum({x}, axis={axis})
    np.trace({x})
    np.bincount(np.append({integers} % 4, 1), np.append({integers}, 2))
    np.histogram({x}, 4, weights={y})[0]
    np.gradient({x}, axis={axis})
    np.trapezoid({x}, axis={axis})
    np.trapezoid({x}, {y}, axis={axis})
    {x} * {y} + {x}
    np.dot({x}, {y}.T)
    np.vdot({x}, {y})
    np.inner({x}, {y})
    np.outer({x}, {vector})
    np.tensordot({x}, {y}, axes=([0], [0]))
    np.einsum("...i,...i->...", {x}, {y})
    np.einsum("ij,ik->jk", {x}, {y})
    np.kron({vector}, {x})
    np.cross({x}[..., [0, 1, -1]], {y}[..., [1, 0, -1]])
    np.linalg.cross({x}[..., [0, 1, -1]], {y}[..., [1, 0, -1]])
    np.convolve({vector}, [1, 2, 1], "same")
    np.convolve({vector}, {integers})
    np.correlate({x}.ravel(), {vector}, "valid")
    np.linalg.matmul({x}.mT, {y})
    np.linalg.vecdot({x}, {y})
    np.linalg.matrix_power({x}, 2)
    np.linalg.norm({x}, 1, axis={axis})
    """,
    "  # exact  # real",
)

#: Those that are compared within a tolerance.
_FUNCTIONS += _forms(
    """
    {x} * c + {y}
    np.sum(abs({x} * c), {axes})
    np.var({x}, {axes})  # exact
    np.std({x}, {axes}, ddof=1)  # exact
    np.nanvar({x}, {axes})  # exact
    np.nanstd({x}, {axes})  # exact
    np.cov({x}.ravel(), {y}.ravel())  # exact
    np.corrcoef({x}.ravel(), {y}.ravel())  # exact
    np.quantile({x}, 0.3, {axes})
    np.percentile({x}, [25, 50], {axes})
    np.linalg.norm({x})
    np.linalg.vector_norm({x}, {axes})
    np.polyval([0.3, 0.1, 2], abs({x}))
    np.interp({x}, [-2, 0.3, 5], [1, -1, 2])
    np.linspace(0, {x}.max(), 5)
    np.sinc({x})
    np.angle(abs({x}) + 1j)
    np.hypot({x}, {y})
    np.exp({x} - {x}.max())
    np.logaddexp.reduce({x} / 10, axis={axis})
    """,
    "{rounded} = @",
)

#: NumPy raises for these, if for nothing else then because an argument is read-only.
MISTAKES = _forms("""
    {new} = {x}.astype(np.int32); {new} += 0.5
    {new} = np.array({x}.argmax()); {new} /= 2
    {new} = ({x} + 1).diagonal(); {new} += 1
    {new} = np.broadcast_to({x} + 1, (2, *{x}.shape)); {new}[0] = 1
    {new} = np.array({x}); {new}.imag[...] = 1
""")


# Scenes. Each adds a few statements that belong together.


def _kin(p, first, forms, count):
    """`first`, and more names that come of it."""
    names = list(first)
    for _ in range(count):
        names += p.add(p.rng.choice(forms), p.rng.choice([names[-1], *names])) or []
    return names


def _change(p, names, forms, count):
    for _ in range(count):
        if targets := list(filter(p.is_writable, names)):
            p.add(p.rng.choice(forms), p.rng.choice(targets))


def _scalars(p):
    if first := p.add(p.rng.choice([_SCALARS] * 5 + [_LOOPS]), p.recent()):
        same = [_ALIASES[:1], _ALIASES[:1], _ALIASES]
        names = _kin(p, first, same, p.rng.choice([0, 1, 1, 2]))
        _change(p, names, [_UPDATES], p.rng.choice([1, 1, 2]))


def _views(p):
    made = p.add(p.rng.choice([_FRESH] * 6 + [_FUNCTIONS]), p.recent())
    if names := made and _kin(p, made, [_ALIASES, _VIEWS], p.rng.choice([0, 1, 1, 2, 2, 3])):
        _change(p, names, [_UPDATES, _WRITES, _WRITES], p.rng.choice([1, 1, 2]))
        if p.rng.random() < 0.3:
            _change(p, _kin(p, names, [_VIEWS, _FRESH], 1), [_UPDATES, _WRITES], 1)


def _reshapes(p):
    """A write shows whether a reshape gave a view."""
    x = p.rng.choice("abx")
    for forms in p.rng.choices([_ORDERS] * 3 + [_FRESH, _FUNCTIONS], k=p.rng.choice([1, 2, 3])):
        (x,) = p.add(forms, x) or [x]
    if not p.is_writable(x):
        (x,) = p.add(_FRESH, x) or [x]
    _change(p, _kin(p, [x], [_RESHAPES], 1), [_UPDATES[:5], _WRITES], 1)


def _rounding(p):
    x = p.rng.choice(["a", "a", "b", p.recent()])
    if p.rng.random() < 0.3:
        (x,) = p.add(p.rng.choice([_VIEWS, _FRESH]), x) or [x]
    if (made := p.add(_PRODUCTS, x)) and p.rng.random() < 0.3:
        p.add(p.rng.choice([_FUNCTIONS, _FRESH]), made[0])


def _functions(p):
    """Whether a result is a scalar, a view or a copy shows when a second name for it is updated."""
    for _ in range(p.rng.choice([1, 2, 2, 3])):
        made = p.add(_FUNCTIONS, p.recent())
        if made and p.rng.random() < (0.2 if p.rank(made[0]) else 0.8):
            _change(p, _kin(p, made, [_ALIASES[:1]], 1), [_UPDATES], 1)


def _loops(p):
    made = p.add(p.rng.choice([_LOOPS, _PYTHON_LOOPS]), p.recent())
    _change(p, made or [], [_UPDATES], p.rng.choice([0, 0, 1]))


SCENES = [*[_views] * 4, *[_functions] * 3, *[_scalars, _reshapes, _rounding, _loops] * 2]
