"""The C header of an artifact: the ABI's types, and a plain function for each overload."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...ir import dtypes
from ..arguments import outcome_text, type_text
from .manifest import c_name, defaults_symbol

_C_TYPES = {
    "bool": "uint8_t",
    "f16": "uint16_t",
    "bf16": "uint16_t",
    "f32": "float",
    "f64": "double",
    "c64": "opkiln_c64",
    "c128": "opkiln_c128",
}


def header(manifest: Mapping[str, Any]) -> str:
    guard = f"OPKILN_{c_name(manifest['name']).upper()}_OPS_H"
    lines = [
        f"/* The ops of {_comment(manifest['name'])}, written by opkiln {manifest['opkiln']}. */",
        f"#ifndef {guard}\n#define {guard}\n",
        (Path(__file__).parents[1] / "opkiln.h").read_text("utf-8"),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "/* Fills in all of a context but allocate_result, with this library's own pool. */",
        f"void {defaults_symbol(manifest['name'])}(opkiln_context *context);",
    ]
    taken = set(re.findall(r"\w+", "\n".join(lines[1:])))
    for name, op in manifest["ops"].items():
        for entry in op["overloads"]:
            first = [x["dtype"] for x in entry["arguments"][:1]] if len(op["overloads"]) > 1 else []
            function = _unique_name(c_name("_".join([manifest["name"], name, *first])), taken)
            lines += ["", *_overload(manifest["name"], function, op["doc"], entry)]
    return "\n".join([*lines, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n"])


def _overload(
    library: str, function: str, doc: str | None, entry: Mapping[str, Any]
) -> Iterator[str]:
    for symbol in filter(None, (entry["symbol"], entry["cuda_symbol"])):
        yield f"int32_t {symbol}(opkiln_context *context, const opkiln_tensor *arguments);"
    # Our own names end in no underscore, so these cannot clash with them or with C's keywords.
    taken: set[str] = set()
    arguments = {_unique_name(c_name(x["name"]), taken) + "_": x for x in entry["arguments"]}
    named = dict.fromkeys(
        n for x in entry["arguments"] for n in x["shape"] or () if isinstance(n, str)
    )
    sizes = {size: _unique_name(c_name(size), taken) + "_" for size in named}
    parameters, body = [], []
    for n, (name, x) in enumerate(arguments.items()):
        type, code = _c_type(x["dtype"]), dtypes.code(dtypes.parse(x["dtype"]))
        pointer = f"{type} *" if x.get("written") else f"const {type} *"
        parameters.append(f"{type} {name}" if x["shape"] is None else pointer + name)
        shape = [sizes.get(size, str(size)) for size in x["shape"] or ()]
        data = f"&{name}" if x["shape"] is None else name
        body.append(f"int64_t layout{n}[{2 * len(shape) + 1}] = {{{', '.join(shape) or 0}}};")
        body.append(f"arguments[{n}] = opkiln_dense({data}, {code}, {len(shape)}, layout{n});")
    parameters += [f"int64_t {name}" for name in sizes.values()]
    for n, x in enumerate(entry["results"]):
        if entry["sized_by_data"]:
            parameters += [f"{_c_type(x['dtype'])} **result{n}", f"int64_t *shape{n}"]
            body.append(f"results[{n}].data = NULL, results[{n}].shape = shape{n};")
        else:
            parameters.append(f"{_c_type(x['dtype'])} *result{n}")
            body.append(f"results[{n}].data = result{n}, results[{n}].shape = NULL;")
    count = len(entry["results"])
    functions = f"{entry['symbol']}, {defaults_symbol(library)}"
    body.append(f"status = opkiln_run({functions}, arguments, results, {count}, error);")
    if entry["sized_by_data"]:
        body += [
            f"*result{n} = ({_c_type(x['dtype'])} *)results[{n}].data;"
            for n, x in enumerate(entry["results"])
        ]
    takes, gives = ", ".join(map(type_text, entry["arguments"])), outcome_text(entry)
    yield f"/* {_comment(takes)} -> {_comment(gives)}" + (
        f"\n\n{_comment(doc)} */" if doc else " */"
    )
    yield f"static inline int32_t {function}({', '.join([*parameters, 'opkiln_error *error'])}) {{"
    yield f"    opkiln_tensor arguments[{len(arguments) + 1}] = {{{{NULL, NULL, NULL, 0, 0}}}};"
    yield f"    opkiln_result results[{count + 1}] = {{{{NULL, NULL}}}};\n    int32_t status;"
    yield from (f"    {line}" for line in [*body, "return status;"])
    yield "}"


def _c_type(name: str) -> str:
    return _C_TYPES.get(name) or f"{dtypes.parse(name).name}_t"


def _unique_name(name: str, taken: set[str]) -> str:
    name = name if name[:1].isalpha() else f"v{name}"
    while name in taken:
        name += str(len(taken))
    taken.add(name)
    return name


def _comment(text: str) -> str:
    """Text that can neither end a comment nor start one, even through a trigraph or a splice."""
    text = "".join(c for c in text if c in "\n\t" or (c.isprintable() and c != "\\"))
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
