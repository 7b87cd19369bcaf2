"""Runs each row of docs/numba.md that has code, in Numba and as an op, and prints those that err.

python tests/support/numba_page.py
"""

import re
import sys
import warnings
from copy import copy

import numba
import numpy as np
from control_flow import defined
from folders import ROOT
from modes import signature_of

import opkiln.pytensor as pt

_PAGE = (ROOT / "docs/numba.md").read_text()


def rows():
    """The statements of each, of which the last is an expression, and what each compiler gives."""
    for cells in re.findall(r"(?m)^\|[^|]*\| (`.*) \| (`.*) \| (`.*) \|$", _PAGE):
        statements, theirs, ours = (re.findall("`(.*?)`", cell) for cell in cells)
        yield statements, theirs[0], ours[0]


def outcome(compile_it, statements):
    exec(re.findall(r"(?ms)^```python\n(.*?)^```", _PAGE)[1], {"np": np}, arguments := {})
    body = "".join(f"    {x}\n" for x in [*statements[:-1], f"return {statements[-1]}"])
    function = defined(f"import math\ndef f({', '.join(arguments)}):\n{body}")
    try:
        return compile_it(function, arguments.values())(*map(copy, arguments.values()))
    except Exception as error:
        return error


def is_as_stated(got, text):
    """A dtype is stated only for an array."""
    stated = eval(text)
    if isinstance(stated, type) or isinstance(got, Exception):
        return type(got) is stated
    if isinstance(stated, np.ndarray) and got.dtype != stated.dtype:
        return False
    got, stated = (np.asarray(x).tolist() for x in (got, stated))
    return got == stated or (got != got and stated != stated)


def main():
    warnings.simplefilter("ignore")
    compilers = {
        "Numba": lambda function, _: numba.njit(function),
        "opkiln": lambda function, arguments: pt.op(signature_of(arguments, True))(function),
    }
    wrong = 0
    for statements, *texts in rows():
        for (name, compile_it), text in zip(compilers.items(), texts, strict=True):
            if not is_as_stated(got := outcome(compile_it, statements), text):
                wrong += 1
                print(f"{'; '.join(statements)}: {name} gives {got!r}, not {text}")
    print(f"{len([*rows()])} rows, {wrong} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
