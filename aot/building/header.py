"""The C header of an artifact: the ABI's types, and a plain function for each overload."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...ir import dtypes
from ..arguments import outcome_text, type_text
from .c_names import function_names, unique_name
from .manifest import c_name, defaults_symbol
from .summaries import batched_names, default_text, fitting_defaults, is_for_columns, result_paths

_C_TYPES = {
    "bool": "uint8_t",
    "f16": "uint16_t",
    "bf16": "uint16_t",
    "f32": "float",
    "f64": "double",
    "c64": "opkiln_c64",
    "c128": "opkiln_c128",
}
_C_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}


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
    # A name may hold the number of these words, so the fields from version 3 on stay out of it.
    words = re.sub(r"(?s)/\* Since version 3.*?};", "", "\n".join(lines[1:]))
    taken = set(re.findall(r"\w+", words))
    names = function_names(manifest, taken)
    for name, op in manifest["ops"].items():
        for entry, (function, *others) in zip(op["overloads"], names[name], strict=True):
            lines += ["", *_overload(manifest["name"], function, op["doc"], entry)]
            lines += [f"#define {other} {function}" for other in others]
    return "\n".join([*lines, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n"])


def _overload(
    library: str, function: str, doc: str | None, entry: Mapping[str, Any]
) -> Iterator[str]:
    for symbol in filter(None, (entry["symbol"], entry["cuda_symbol"])):
        yield f"int32_t {symbol}(opkiln_context *context, const opkiln_tensor *arguments);"
    # Our own names end in no underscore, so these cannot clash with them or with C's keywords.
    taken: set[str] = set()
    arguments = {unique_name(c_name(x["name"]), taken) + "_": x for x in entry["arguments"]}
    axes = (str(n) for x in entry["arguments"] for n in x["shape"] or ())
    named = dict.fromkeys(filter(str.isidentifier, axes))
    sizes = {size: unique_name(c_name(size), taken) + "_" for size in named}
    parameters, body = [], []
    for n, (name, x) in enumerate(arguments.items()):
        type, code = _c_type(x["dtype"]), dtypes.code(dtypes.parse(x["dtype"]))
        pointer = f"{type} *" if x.get("written") else f"const {type} *"
        parameters.append(f"{type} {name}" if x["shape"] is None else pointer + name)
        shape = [_c_size(str(size), sizes) for size in x["shape"] or ()]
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
    description = _comment("\n   ".join(_description(entry)))
    yield f"/* {description}" + (f"\n\n{_comment(doc)} */" if doc else " */")
    yield f"static inline int32_t {function}({', '.join([*parameters, 'opkiln_error *error'])}) {{"
    yield f"    opkiln_tensor arguments[{len(arguments) + 1}] = {{{{NULL, NULL, NULL, 0, 0}}}};"
    yield f"    opkiln_result results[{count + 1}] = {{{{NULL, NULL}}}};\n    int32_t status;"
    yield from (f"    {line}" for line in [*body, "return status;"])
    yield "}"


def _description(entry: Mapping[str, Any]) -> Iterator[str]:
    yield f"{', '.join(map(type_text, entry['arguments']))} -> {outcome_text(entry)}"
    fixed = entry.get("fixed", {})
    if fixed:
        yield f"For {', '.join(f'{name} = {x!r}' for name, x in fixed.items())}."
    defaults = [(name, x) for name, x in fitting_defaults(entry).items() if name not in fixed]
    if defaults:
        listed = ", ".join(f"{name} = {default_text(x)}" for name, x in defaults)
        yield f"Python's defaults, which C must pass: {listed}."
    if batched := batched_names(entry):
        shape = next(x["shape"] for x in entry["arguments"] if x["name"] in batched)
        outer, inner = shape[0], shape[-1 if is_for_columns(entry) else 1]
        mapped = ", ".join([*batched, *["each result"] * bool(entry["results"])])
        if is_for_columns(entry):
            yield f"The batch axes of {mapped} are the first and the last: [{outer}, ..., {inner}]."
            yield f"For the columns of a matrix, {outer} is 1."
        else:
            yield f"The batch axes of {mapped} are the first two: [{outer}, {inner}, ...]."
            yield f"For one batch axis, {inner} is 1."
    for n, path in enumerate(result_paths(entry.get("structure"))):
        yield f"result{n} is Python's result{path}."


def _c_size(size: str, names: Mapping[str, str]) -> str:
    """A number, a name, or an expression of those, in which division rounds down."""

    def remainder(x: str, y: str) -> str:
        return f"(({x} % {y} + {y}) % {y})"

    def spelt(node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)):
                return str(number)
            case ast.Name(name) if name in names:
                return names[name]
            case ast.UnaryOp(ast.USub(), x):
                return f"(-{spelt(x)})"
            case ast.BinOp(x, sign, y) if type(sign) in _C_SIGNS:
                return f"({spelt(x)} {_C_SIGNS[type(sign)]} {spelt(y)})"
            case ast.Call(ast.Name("mod"), [x, y]) | ast.BinOp(x, ast.Mod(), y):
                return remainder(spelt(x), spelt(y))
            case ast.Call(ast.Name("floordiv"), [x, y]) | ast.BinOp(x, ast.FloorDiv(), y):
                return f"(({spelt(x)} - {remainder(spelt(x), spelt(y))}) / {spelt(y)})"
        raise ValueError(f"a header cannot compute the size {size}")

    return names.get(size) or spelt(ast.parse(size, mode="eval").body)


def _c_type(name: str) -> str:
    return _C_TYPES.get(name) or f"{dtypes.parse(name).name}_t"


def _comment(text: str) -> str:
    """Text that can neither end a comment nor start one, even through a trigraph or a splice."""
    text = "".join(c for c in text if c in "\n\t" or (c.isprintable() and c != "\\"))
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
