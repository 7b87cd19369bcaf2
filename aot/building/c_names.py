"""What a header calls the function of each overload."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .manifest import c_name
from .summaries import Entry, batched_names, is_for_columns, parameter_names


def function_names(manifest: Mapping[str, Any], taken: set[str]) -> dict[str, list[list[str]]]:
    """For each overload of each op, its name and then any other that it answers to.

    An op with no choices and no batch axes has the names of the first release: those of its first
    argument's dtype, with a number where that is not enough. Programs rely on them, so they are
    given out first.
    """
    ops = {name: op["overloads"] for name, op in manifest["ops"].items()}
    names: dict[str, list[list[str]]] = {name: [[] for _ in ops[name]] for name in ops}
    unclear = []
    for name, entries in ops.items():
        is_plain = not any("fixed" in x or "batch" in x for x in entries)
        firsts = [[y["dtype"] for y in x["arguments"][:1] if entries[1:]] for x in entries]
        for own, first in zip(names[name], firsts if is_plain else (), strict=False):
            own.append(unique_name(c_name("_".join([manifest["name"], name, *first])), taken))
        if not is_plain or len(set(map(tuple, firsts))) < len(firsts):
            unclear.append(name)
    for name in unclear:
        for own, words in zip(names[name], _telling_words(ops[name]), strict=True):
            wanted = c_name("_".join([manifest["name"], name, *words])).rstrip("_")
            if wanted not in own:
                own.insert(0, _numbered(wanted, taken))
    return names


def unique_name(name: str, taken: set[str]) -> str:
    name = name if name[:1].isalpha() else f"v{name}"
    while name in taken:
        name += str(len(taken))
    taken.add(name)
    return name


def _numbered(name: str, taken: set[str]) -> str:
    name = name if name[:1].isalpha() else f"v{name}"
    spellings = (f"{name}_{n}" if n > 1 else name for n in range(1, len(taken) + 2))
    return unique_name(next(x for x in spellings if x not in taken), taken)


def _telling_words(entries: Sequence[Entry]) -> list[list[str]]:
    """Every choice that varies, after as many dtypes, ranks and shapes as tell the rest apart."""
    parameters = dict.fromkeys(name for x in entries for name in parameter_names(x))
    choices = [[_choice(x, name) for x in entries] for name in parameters]
    choices = [words for words in choices if len(set(words)) > 1]
    choices.append(["columns" * is_for_columns(x) for x in entries])
    types: list[list[str]] = []
    describers: list[Callable[[Entry, Entry], str]] = [lambda _, x: x["dtype"], _rank, _shape]
    for describe in describers:
        for name in parameters:
            found = ((x, _argument(x, name)) for x in entries)
            words = [describe(entry, x) if x else "" for entry, x in found]
            if _distinct([*types, *choices, words]) > _distinct([*types, *choices]):
                types.append(words)
    return [[word for word in words if word] for words in zip(*types, *choices, strict=True)]


def _distinct(columns: Sequence[Sequence[str]]) -> int:
    return len(set(zip(*columns, strict=True)))


def _argument(entry: Entry, name: str) -> Entry | None:
    return next((x for x in entry["arguments"] if x["name"] == name), None)


def _choice(entry: Entry, name: str) -> str:
    if name not in entry.get("fixed", {}):
        return f"with_{name}" if _argument(entry, name) else ""
    value = entry["fixed"][name]
    if value is None:
        return f"no_{name}"
    if isinstance(value, str):
        return value
    return f"{name}_{str(value).lower().replace('-', 'minus_')}"


def _core(entry: Entry, x: Entry) -> Any:
    if x["name"] not in batched_names(entry):
        return x["shape"]
    return x["shape"][1:-1] if is_for_columns(entry) else x["shape"][2:]


def _rank(entry: Entry, x: Entry) -> str:
    batched = "batched_" * (x["name"] in batched_names(entry))
    return "scalar" if x["shape"] is None else f"{batched}{len(_core(entry, x))}d"


def _shape(entry: Entry, x: Entry) -> str:
    return "x".join(map(str, _core(entry, x) or ()))
