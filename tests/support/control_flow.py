"""Random programs with Python's own loops, branches, jumps, helpers and writes to arguments.

    PYTHONPATH=tests/support python tests/support/control_flow.py FIRST LAST [native]

The oracle is the plain function. All numbers are small integers, so every order of summing agrees.
"""

import copy
import linecache
import random
import sys

import numpy as np

import opkiln.pytensor as pt
from opkiln.ir.errors import RAISED_ERRORS
from opkiln.ir.interpreter import interpret
from opkiln.ir.verifier import verify

_SIGNATURES = ("i64[n], i64[n], i64[n, m], i64", "i64[4], i64[4], i64[4, 3], i64")
_START = """
def f(x, y, g, k):
    a, b, c = 0, k, x[0]
    u, v, w = x.copy(), np.zeros(len(x), np.int64), np.zeros(4, np.int64)
"""


def defined(source):
    """The function `f` of a module whose source an op can find."""
    file = f"<generated {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"np": np, "pt": pt, "__name__": "generated"}
    exec(compile(source, file, "exec"), namespace)
    return namespace["f"]


def interpreted(signature, function):
    """`function` as its IR has it, which writes its arguments as a compiled op does."""
    (func,) = pt.op(signature)(function).__opkiln_ir__("f")
    verify(func)

    def call(*arguments):
        results = tuple(x.copy() for x in interpret(func, *arguments))
        returned, named = (
            results[: len(func.returned)],
            dict(zip(func.arguments, arguments, strict=True)),
        )
        for name, value in zip(func.written, results[len(returned) :], strict=True):
            named[name][...] = value
        return returned if func.returns_tuple else None if func.returns_none else returned[0]

    call.func = func
    return call


class _Writer:
    def __init__(self, seed):
        self.random, self.helpers, self.names = random.Random(seed), [], 0
        self.pick = lambda *options: self.random.choice(options)

    def program(self):
        body = self.block(3, ["a", "b", "c", "k"], False, "a, b, c, u, v, w", 4)
        lines = [*body, "return a, b, c, u, v, w"]
        return "\n".join(self.helpers) + _START + "\n".join(_indented(lines)) + "\n"

    def vector(self):
        return self.pick("x", "y", "u", "u", "v", "v")

    def index(self, numbers, size="len(x)"):
        name = self.pick(*numbers)
        return name if self.random.random() < 0.02 else self.pick(f"{name} % {size}", "0", "-1")

    def element(self, numbers):
        row, column = self.index(numbers), self.index(numbers, "g.shape[1]")
        vector = f"{self.vector()}[{row}]"
        return self.pick(vector, vector, f"g[{row}, {column}]", f"w[{self.index(numbers, 4)}]")

    def number(self, numbers, depth=2):
        if not depth or self.random.random() < 0.3:
            return self.pick(*numbers, self.element(numbers), str(self.random.randrange(-2, 5)))
        p, q = (self.number(numbers, depth - 1) for _ in range(2))
        return self.pick(
            *(f"({p} + {q})", f"({p} - {q})", f"({p} * {q} % 7)", f"min({p}, {q})", f"abs({p})"),
            *(f"max({p}, {q})", f"({p} if {self.test(numbers, 0)} else {q})", f"({p} or {q})"),
            *(f"int({p})", f"{self.vector()}[: {p} % 3].sum()", f"({p} // 2)"),
        )

    def test(self, numbers, depth=1):
        p, q, r = (self.number(numbers, depth) for _ in range(3))
        if depth and self.random.random() < 0.3:
            first, second = self.test(numbers, 0), self.test(numbers, 0)
            return self.pick(f"{first} and {second}", f"not ({first} or {second})")
        return self.pick(f"{p} < {q}", f"{p} != {q}", f"{p} % 2", f"{p} <= {q} < {r}")

    def block(self, depth, numbers, in_loop, result, most=3):
        count = self.random.randint(1, most)
        return [x for _ in range(count) for x in self.statement(depth, numbers, in_loop, result)]

    def statement(self, depth, numbers, in_loop, result):
        if not depth or self.random.random() < 0.45:
            return self.simple(numbers)

        def block(*more, loops=in_loop):
            return _indented(self.block(depth - 1, [*numbers, *more], loops, result))

        self.names += 1
        i, test = f"i{self.names}", self.test(numbers)
        match self.pick("if", "if", "jump", "jump", "for", "for", "for", "while", "helper"):
            case "if":
                return [f"if {test}:", *block(), *self.pick([], ["else:", *block()])]
            case "jump":
                jumps = [f"return {result}", *["break", "continue"] * 2 * in_loop]
                jump = self.pick(*jumps * 3, "raise ValueError('no')")
                return [f"if {test}:", *self.pick([], block()), f"    {jump}"]
            case "for":
                bound = f"{self.pick(*numbers)} % 4"
                header, *bound_names = self.pick(
                    *[
                        (f"{i} in range({x})", i)
                        for x in ("len(x)", bound, 2, 5, f"3, {bound}, -1")
                    ],
                    (f"{i} in {self.vector()}", i),
                    (f"{i} in (1, 3)", i),
                    (f"{i}, j{i} in enumerate(reversed({self.vector()}))", i, f"j{i}"),
                    (f"{i}, j{i} in zip(x, {self.vector()}[1:])", i, f"j{i}"),
                    ("b in range(len(x) - 2)",),
                )
                body = block(*bound_names, loops=True)
                return [f"for {header}:", *body, *self.pick([], [], ["else:", *block()])]
            case "while":
                header = self.pick(f"{i} < 3 and ({test})", f"{i} < k", "True")
                guard = [f"    if {i} > 2:", "        break"] * (header == "True")
                start = [f"{i} = 0", f"while {header}:", f"    {i} += 1", *guard]
                return [*start, *block(i, loops=True), *self.pick([], [], ["else:", *block()])]
        body = self.block(depth - 1, ["a", "b", "c", "k"], False, "a + c")
        parameters = "x, y, g, k, a, b, c, u, v, w"
        lines = [f"def h{i}({parameters}):", *_indented([*body, "return b"])]
        self.helpers.append("\n".join(lines))
        return [f"{self.pick('a', 'b', 'c')} = h{i}({parameters})"]

    def simple(self, numbers):
        name, number, element = (
            self.pick("a", "b", "c"),
            self.number(numbers),
            self.element(numbers),
        )
        first, second = self.vector(), self.vector()
        usual = [
            *([f"{name} = {number}"], [f"{name} += {number}"], [f"{element} = {number}"]),
            *([f"{element} += {number}"], [f"{first}[1:] = {second}[:-1] + {number}"]),
            [f"{first} += {second} % 3"],
            [f"row = g[{self.index(numbers)}]", f"row[0] -= {number}"],
            ["a, b = b, a"],
        ]
        rare = [["u, v = v, u"], [f"u = {first} + 1"], [f"v = {first}"], [f"u = {first}[::-1]"]]
        rare += [[f"late = {number}"]] * 2 + [["if k > 2:", "    late = 1", "if k > 1: a += late"]]
        return self.pick(*usual * 4, *rare)


def _indented(lines):
    return [f"    {line}" for line in lines]


def _outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        return [np.asarray(x).tolist() for x in (*function(*arguments), *arguments)]
    except RAISED_ERRORS as error:
        return error


def check(seed, prepare=interpreted):
    """Whether the program compiles. If it does, it must agree with the plain function."""
    source, numbers = _Writer(seed).program(), np.random.default_rng(seed)
    function, is_static = defined(source), seed % 3 == 0
    sizes = [(4, 3)] * 3 if is_static else [(1, 1), (3, 2), (5, 3)]
    calls = [
        (*numbers.integers(-3, 6, (2, n)), numbers.integers(0, 5, (n, m)), int(numbers.integers(5)))
        for n, m in sizes
    ]
    expected = [_outcome(function, arguments) for arguments in calls]
    try:
        op = prepare(_SIGNATURES[is_static], function)
    except RAISED_ERRORS as error:
        if "may or may not reach" in str(error) or all(isinstance(x, Exception) for x in expected):
            return False
        raise AssertionError(f"seed {seed}:\n{source}") from error
    for arguments, wanted in zip(calls, expected, strict=True):
        got = _outcome(op, arguments)
        agree = type(got) is type(wanted) if isinstance(wanted, Exception) else got == wanted
        assert agree, f"seed {seed}: {got!r} for {wanted!r} with {arguments}:\n{source}"
    return True


def _native(signature, function):
    (op := pt.op(signature)(function)).ir()
    return op


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]))
    compiled = sum(check(seed, _native if sys.argv[3:] else interpreted) for seed in seeds)
    print(f"{compiled} of {len(seeds)} programs compile, and all of those agree")
