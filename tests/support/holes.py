"""Fills the holes of one of `idioms`' forms with the names and numbers of a routine."""

import re
from functools import cached_property

from modes import words

#: What `pt` has too. Half of the calls of these are spelled with `xp.`.
SHARED = words("""
    abs all any arange argmax argmin argsort asarray astype broadcast_arrays broadcast_to clip
    count_nonzero cumulative_prod cumulative_sum diff expand_dims eye flip floor full full_like imag
    matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis nonzero ones ones_like
    pad prod real repeat reshape roll searchsorted sort sqrt square squeeze stack sum
    take_along_axis tensordot tile tril triu unique_all unique_counts unique_inverse unstack vecdot
    where zeros zeros_like
""")
#: Complex numbers have no order, and their quotients and sizes round.
_FOR_REALS = re.compile(r"[/%<>]|abs|max|min|mean|sort|clip|floor|sqrt|int\d|\br\d\d|# real")


def filled(form, p, x, count):
    """`form` as a statement about `x` in the draft `p`, which has made `count` names."""
    holes = _Holes(p, x, count)
    line = form.format(_=holes).removesuffix("  # real")
    if _FOR_REALS.search(f"{form} {line}") and any(p.dtype(y).kind == "c" for y in holes.used):
        raise ValueError("complex")

    def spelled(call):
        return f"xp.{call[1]}(" if call[1] in SHARED and p.rng.random() < 0.5 else call[0]

    return line if "out=" in line or "where=" in line else re.sub(r"np\.(\w+)\(", spelled, line)


class _Holes:
    """Each is chosen once a statement. One that finds nothing raises IndexError or ValueError."""

    def __init__(self, p, x, count):
        self._p, self._choice, self.x, self.used = p, p.rng.choice, x, [x]
        self.new, self.other, self.rounded = f"v{count:02}", f"v{count + 1:02}", f"r{count:02}"
        self.witness = f"r{count + 1:02}"

    def _one(self, fits, kinds="biufc"):
        found = [y for y in self._p.alike(self.x, fits) if self._p.dtype(y).kind in kinds]
        self.used.append(self._choice(found + found[-2:]))
        return self.used[-1]

    @property
    def _assignable(self):
        """A negative float has no one value as an unsigned integer."""
        dtype = self._p.dtype(self.x)
        return {"c": "biufc", "u": "biu"}.get(dtype.kind, "biu" if dtype.itemsize < 4 else "biuf")

    @cached_property
    def y(self):
        """Of the same shape."""
        return self._one(lambda a, b: a == b)

    @cached_property
    def twin(self):
        """Of the same shape and dtype, and another value if there is one."""
        alike = self._p.alike(self.x, lambda a, b: a == b)
        others = [y for y in alike if y != self.x and self._p.dtype(y) == self._p.dtype(self.x)]
        return self._choice(others or [self.x])

    @cached_property
    def source(self):
        """Of the same shape, and can be assigned."""
        return self._one(lambda a, b: a == b, self._assignable)

    @cached_property
    def any(self):
        return self._one(lambda a, b: True, "biuf")

    @cached_property
    def vector(self):
        return self._one(lambda a, b: len(b) == 1, "iuf")

    @cached_property
    def integers(self):
        return self._one(lambda a, b: len(b) == 1, "iu")

    def _scalar(self, kinds):
        y = self._one(lambda a, b: True, kinds)
        if not (rank := self._p.rank(y)):
            return y
        element = ", ".join(self._choice(["0", "-1"]) for _ in range(rank))
        return self._choice([f"{y}[{element}]", f"{y}.max()", f"{y}.min()"])

    @cached_property
    def scalar(self):
        """Of any dtype, or a Python number."""
        if self._choice([0, 0, 1]):
            return self._choice(["1", "2", "3", "100", "s", "s", "0.5", "c"])
        return self._scalar("biufc")

    @cached_property
    def value(self):
        """A scalar that can be assigned."""
        return self._choice(["0", "1", "7", "s", *[self._scalar(self._assignable)] * 3])

    @cached_property
    def operand(self):
        """It broadcasts to `x`."""
        if self._choice([0, 0, 1]):
            return self.scalar
        return self._one(lambda a, b: len(b) <= len(a) and a[len(a) - len(b) :] == b)

    @cached_property
    def mask(self):
        y = self._one(lambda a, b: a == b, "biuf")
        return self._choice([f"{y} > 0", f"{y} > 1", f"{y} == {y}.max()", f"{y} < {self.scalar}"])

    @cached_property
    def op(self):
        return self._choice("++-")

    @cached_property
    def dtype(self):
        """Every real number of the data has a value in it."""
        return f"np.{self._choice(words('float32 float64 float64 int32 int64'))}"

    @cached_property
    def axis(self):
        return self._choice([self._p.axis(self.x), -1])

    @cached_property
    def order(self):
        return self._p.rng.sample(range(self._p.rank(self.x)), self._p.rank(self.x))

    @cached_property
    def axes(self):
        """The options of a reduction."""
        return self._choice(["axis=None", f"axis={self.axis}", f"axis={self.axis}, keepdims=True"])

    def _index(self, axis):
        if axis >= self._p.rank(self.x):
            raise IndexError("no such axis")
        size, kind = f"{self.x}.shape[{axis}]", self._choice(range(8))
        if kind < 2:
            return self._choice(["0", "1", "-1", f"s % {size}", f"{size} // 2", f"{size} - 1"])
        if kind < 4:
            computed = f"{self._scalar('iu')} % {size}"
        elif kind < 6:
            y = self._one(lambda a, b: len(b) == 1 and b[0] == a[axis], "biuf")
            computed = f"{y}.{self._choice(['argmax', 'argmin'])}()"
        elif kind < 7:
            computed = self._choice([f"{self.any}.argmax()", f"({self.any} > 1).sum()"])
            computed += f" % {size}"
        else:
            computed = self._one(lambda a, b: not b, "iu")
        # A 0-d array, unlike a scalar, picks a copy.
        return self._choice([computed] * 7 + [f"np.array({computed})"])

    @cached_property
    def i(self):
        """An index along the first axis, most often a computed one."""
        return self._index(0)

    @cached_property
    def j(self):
        return self._index(1)

    @cached_property
    def element(self):
        return ", ".join(map(self._index, range(self._p.rank(self.x)))) or "()"

    @cached_property
    def picks(self):
        """A vector of indices along the first axis, which may repeat."""
        return f"{self.integers} % {self.x}.shape[0]"

    @cached_property
    def key(self):
        """A basic index that leaves an array."""
        slices = words(": : 1: :-1 ::2 ::-1 1:-1 :2 -2: 1::2 :s")
        items = [self._choice(slices) for _ in range(self._p.axis(self.x) + 1)]
        if self._p.rank(self.x) > 1 and self._choice([0, 1]):
            axis = self._choice(range(len(items)))
            items[axis] = self._index(axis)
        return ", ".join(items)

    @cached_property
    def rows(self):
        """A new array, whose length a trace knows."""
        forms = [f"np.stack([{self.x}, {self.y}])", f"np.stack([{self.y}, {self.x}], axis=-1).T"]
        return self._choice([*forms, f"{self.x}[[0, -1]]"])

    @cached_property
    def start(self):
        """The scalar state of a loop, or now and then a 0-d array."""
        own = f"{self.x}.max()"
        return self._choice(["0", "0.0", own, own, self._scalar("iuf"), f"np.array({own})"])

    @cached_property
    def factor(self):
        """`x`, if its products can round."""
        if self._p.dtype(self.x).kind != "f" or not self._p.rank(self.x):
            raise ValueError("not an array of floats")
        return self.x

    @cached_property
    def product(self):
        forms = ["{0} * c", "{0} * c", "{0} * 1.1", "0.1 * {0}", "{0} * {1}", "{0} * {0}"]
        return self._choice([*forms, "{0} ** 2", "np.square({0})"]).format(self.factor, self.y)
