"""The public surface is what `public_api.txt` says. A release may add to it, but never remove.

After adding to it: make public-api
"""

import argparse
import inspect
import re
from pathlib import Path

from folders import ROOT

import opkiln.pytensor as pt
from opkiln.aot import cli
from opkiln.aot.plugins import project
from opkiln.pytensor.from_numpy import dispatch

#: These come and go with Python's versions.
_OF_PYTHON = {*dir(object), "__annotations__", "__dict__", "__module__", "__slots__", "__weakref__"}
_OF_PYTHON |= {"__buffer__", "__release_buffer__", "__firstlineno__", "__static_attributes__"}
_OF_PYTHON -= {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"}


def described(name, x):
    if isinstance(x, type) and issubclass(x, Exception):
        return f"{name}: {x.__base__.__name__}"
    if not inspect.isfunction(x) or name.endswith("__"):
        return name
    parameters = inspect.signature(x).parameters.values()
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def members(owner, x):
    for name in sorted({*dir(x)} - _OF_PYTHON):
        if re.fullmatch(r"[^_].*|__\w+__", name) and "opkiln" not in name:
            yield described(f"{owner}.{name}", getattr(type(x), name, None))


def commands(parser):
    yield parser.prog
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)
        elif not isinstance(action, argparse._HelpAction):
            for spelling in action.option_strings or [action.metavar or action.dest]:
                for choice in action.choices or [""]:
                    yield f"{parser.prog} {spelling} {choice}".strip()


def settings():
    files = [*ROOT.glob("aot/**/*.py"), *ROOT.glob("pytensor/**/*.py"), ROOT / "setup.py"]
    return sorted({x for file in files for x in re.findall(r'"(OPKILN_\w+)"', file.read_text())})


def surface():
    op = pt.op("f32[n]")(lambda x: x)
    yield from (described(f"pt.{name}", getattr(pt, name)) for name in pt.__all__)
    yield from members("Tensor", pt.asarray(0))
    yield from members("op", op)
    yield from (f"traced np.{name}" for name in sorted(dispatch.FUNCTIONS))
    yield from commands(cli._parser())
    yield from settings()
    yield from (f"[tool.opkiln] {key}" for key in project._KEYS)


def test_the_public_surface_has_not_changed():
    assert list(surface()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_the_reference_has_each_command_and_setting():
    reference = (ROOT / "docs/reference.md").read_text()
    names = [name for name in commands(cli._parser()) if re.fullmatch(r"opkiln \w+", name)]
    assert [name for name in [*names, *settings()] if f"`{name}" not in reference] == []


if __name__ == "__main__":
    print(*surface(), sep="\n")
