"""Makes functions of source text that an op can read, and runs their IR in the interpreter."""

import linecache

import numpy as np

import opkiln.pytensor as pt
from opkiln.ir.interpreter import interpret
from opkiln.ir.verifier import verify


def defined(source):
    """The function `f` of a module whose source an op can find."""
    file = f"<generated {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    return executed(compile(source, file, "exec"))


def executed(code, **names):
    """The function `f` of a module that starts with `np`, `pt` and `names`."""
    exec(code, namespace := {"np": np, "pt": pt, "__name__": "generated", **names})
    return namespace["f"]


def interpreted(signature, function):
    """`function` as its IR has it, which writes its arguments as a compiled op does."""
    (func,) = pt.op(signature)(function).__opkiln_ir__("f")
    return interpreting(func)


def interpreting(func):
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
