"""Bad IR gets its file, line, column and cause, and never a traceback."""

import random
import re

import pytest
from ir_samples import chain, constant, every_op, func

from opkiln.aot.cli import main
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir

pytestmark = pytest.mark.filterwarnings("error")

GOOD = print_ir(parse_ir(every_op.ir()), locations=False)
RETURN = "@return() : () -> ()"


@pytest.fixture
def opt(tmp_path, capsys, monkeypatch):
    """Gives what `opkiln opt` prints for a file's content: the IR, or else the error."""
    monkeypatch.chdir(tmp_path)

    def run(content):
        (tmp_path / "f.mlir").write_bytes(content.encode() if isinstance(content, str) else content)
        status, (out, err) = main(["opt", "f.mlir"]), capsys.readouterr()
        assert (status, bool(out), bool(err)) in [(0, True, False), (1, False, True)]
        assert out or re.match(r"opkiln: error: f\.mlir:\d+:\d+: \S", err)
        return out or err.removeprefix("opkiln: error: ")

    return run


def one(op, attributes, gives="f32[2, 3]"):
    return chain("f32[2, 3]", (op, attributes, gives))


def line(text, arguments="%x: T<f32[n]>, %i: T<i32[n]>"):
    return func(arguments, text, RETURN)


def check(condition="S<lt(n, 3)>", error="ValueError", message="no"):
    attributes = f'condition = {condition}, error = "{error}", message = "{message}", sizes = []'
    return line(f"@check() {{{attributes}}} : () -> ()")


SAME = "(T<f32[n]>, T<f32[n]>) -> T<f32[n]>"
BOTH = "(T<f32[n]>, T<i32[n]>) -> T<f32[n]>"


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        (one("expand", "shape = []"), ValueError, "the target shape for expand cannot be empty"),
        (one("expand", "shape = [4, 3]"), ValueError, "cannot expand shape (2, 3) to (4, 3)"),
        (one("reshape", "shape = [5]"), ValueError, "cannot reshape a tensor of size 6"),
        (one("reshape", "shape = [6]"), TypeError, "gives f32[6], but its type says f32[2, 3]"),
        (one("reshape", "shape = 6"), TypeError, "must be a list, each item a size"),
        (one("permute", "axes = [0, 0]"), ValueError, "not an order of the 2 axes"),
        (one("permute", "axes = [false, true]"), TypeError, "each item an integer"),
        (one("permute", ""), TypeError, "needs the attribute 'axes'"),
        (one("permute", "axes = [0, 1], x = 1"), TypeError, "has no attribute 'x'"),
        (one("slice", "axis = 2"), ValueError, "has no axis 2"),
        (one("slice", "axis = 0, step = 0"), ValueError, "slice step cannot be zero"),
        (one("slice", "axis = 0, start = 1, size = 2"), IndexError, "leaves an axis of size 2"),
        (one("reduce", 'fn = "sum", axes = [1, 0]'), ValueError, "expected ascending axes"),
        (one("reduce", 'fn = "argmax", axes = [0, 1]'), ValueError, "exactly one axis"),
        (one("map", 'fn = "frob"'), ValueError, "unknown scalar op 'frob'"),
        (one("map", 'fn = "add"'), TypeError, "add takes 2 operands, got 1"),
        (one("matmul", ""), TypeError, "matmul takes 2 operands, got 1"),
        (one("nonzero", "symbol = S<k>"), TypeError, "nonzero needs a bool tensor"),
        (one("frob", ""), ValueError, "unknown op opkiln.frob"),
        (line(f'%0 = @map(%x, %i) {{fn = "add"}} : {BOTH}'), TypeError, "defined for f32, i32"),
        (line(f"%0 = @gather(%x, %i) {{axis = 0}} : {BOTH}"), TypeError, "must be i64, got i32"),
        (line(f"%0 = @insert(%x, %x) {{starts = [], steps = []}} : {SAME}"), ValueError, "a start"),
        (line(f'%0 = @search(%x, %i) {{side = "left"}} : {BOTH}'), TypeError, "share a dtype"),
        (line(f'%0 = @search(%x, %x) {{side = "up"}} : {SAME}'), ValueError, "unknown side 'up'"),
        (chain("f32[3]", ("order", "descending = 2", "i64[3]")), ValueError, "is 0 or 1"),
        (chain("f32[]", ("sort", "", "i64[]")), TypeError, "at least one axis"),
        (line(f"%0 = @concat(%x, %x) {{axis = 0}} : {BOTH}"), TypeError, "the op's type says"),
        (line("@read(%x) {symbol = S<k>} : (T<f32[n]>) -> ()"), TypeError, "a 0-d integer"),
        (line("%x = @size() {value = 1} : () -> T<i64[]>"), ValueError, "%x is already defined"),
        (line("@size() {value = 1} : () -> T<i64[]>"), ValueError, "0 names for 1 results"),
        (func("", "%0 = @return() : () -> T<i64[]>"), TypeError, "return has no attributes"),
        (func("", "@return() {x = 1} : () -> ()"), TypeError, "return has no attributes"),
        (check(condition="S<n>"), ValueError, "a condition must be 0 or 1"),
        (check(error="SystemExit"), ValueError, "unknown error 'SystemExit'"),
        (check(message="{}"), ValueError, "one {} for each of 0 sizes"),
    ],
    ids=lambda x: x if isinstance(x, str) and "\n" not in x else "",
)
def test_the_verifier_blames_the_op(text, error, cause):
    with pytest.raises(error, match=rf"^f\.mlir:3:3: .*{re.escape(cause)}"):
        parse_ir(text, "f.mlir")


def test_what_the_verifier_cannot_prove_becomes_a_check():
    text = line(
        '%0 = @map(%x, %y) {fn = "add"} : (T<f32[n]>, T<f32[m]>) -> T<f32[n]>',
        "%x: T<f32[n]>, %y: T<f32[m]>",
    )
    assert str(parse_ir(text)[0].operations[0]["condition"]) == "eq(m, n)"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "1:1: expected '\"opkiln.func\"', got the end of the file"),
        (b"\n  \xff", "2:3: the file is not UTF-8 text"),
        ("\n \0", "2:2: unexpected '\\x00'"),
        ('"opkiln.func', "1:1: unexpected a string that never ends"),
        (func("", "@return(%y) : () -> ()"), "3:19: %y is not defined"),
        (func("%x: T<f32[n + 1]>", RETURN), "2:6: the sizes of an argument must be names"),
        (func("%x: T<f33[n]>", RETURN), "2:25: unknown dtype 'f33'"),
        (func("%x: T<f32[-1]>", RETURN), "2:10: negative sizes are not allowed"),
        (func(f"%x: T<f32[{2**61}]>", RETURN), "2:10: a size is at most 2**60"),
        (func(f"%x: T<f32[{'(' * 5000}", RETURN), "2:154: brackets nest more than 128 deep"),
        (line("%0 = @iota() {size = S<k>}"), "3:45: the size k is not defined"),
        (line("%0 = @iota() {size = S<pow(n, 2)>}"), "3:45: unknown function pow"),
        (line("@read(%i) {symbol = S<a.b>}"), "3:44: a.b cannot be the name of a size"),
        (func("", RETURN, attributes="version = 1"), "1:1: a function needs a `sym_name`"),
        (func("", RETURN, attributes="version = 5"), "1:1: this opkiln reads IR up to"),
        (func("", RETURN, attributes="version = true"), "1:1: this opkiln reads IR up to"),
        (func("", RETURN) + "more", "5:1: expected \"opkiln.func\", got 'more'"),
    ],
    ids=lambda x: x if x[:1] in list("12345") else "",
)
def test_opt_names_the_place_and_the_cause(opt, content, message):
    assert opt(content).startswith(f"f.mlir:{message}")


@pytest.mark.parametrize(
    ("dense", "cause"),
    [
        ("dense<[1, 2]> : tensor<3xi32>", "needs 3 elements, got 2"),
        ("dense<[1]> : tensor<3xi32>", "needs 3 elements, got 1"),
        ("dense<[[1, 2], [3]]> : tensor<3xi32>", "must have one length"),
        ("dense<[[1, 2, 3], [4, 5, 6]]> : tensor<3x2xi32>", "nested in the shape (2, 3)"),
        ("dense<[1 2]> : tensor<2xi32>", "expected ',' or ']'"),
        ("dense<256> : tensor<ui8>", "256 is not a value of u8"),
        ("dense<1.5> : tensor<i32>", "1.5 is not a value of i32"),
        ("dense<2> : tensor<i1>", "2 is not a value of bool"),
        ("dense<0x1FFFFFFFF> : tensor<f32>", "is not a value of f32"),
        ('dense<"0xFFFFFF"> : tensor<9xi1>', "needs 9 elements, got 3"),
        ("dense<1> : tensor<nxi32>", "expected a type such as tensor<2x3xf32>"),
        (f"dense<1> : tensor<{2**59}xi32>", "constants of a function may take"),
        ("dense<1> : tensor<01f>", "expected a type such as tensor<2x3xf32>"),
    ],
)
def test_bad_constants(opt, dense, cause):
    assert re.match(rf"f\.mlir:3:\d+: .*{re.escape(cause)}", opt(constant(dense, "i32[3]")))


def test_opt_prints_canonical_ir(opt):
    printed = opt(chain("f32[4]", ("slice", "axis = 0, stop = 10", "f32[4]")))
    assert "opkiln.slice" not in printed
    assert opt(printed) == printed


def test_windows_text_reads_as_any_other(opt):
    for text in (GOOD, one("frob", ""), "?"):
        assert opt("\ufeff" + text.replace("\n", "\r\n")) == opt(text)


def test_a_missing_file_is_one_line(tmp_path, capsys):
    assert main(["opt", str(tmp_path / "absent.mlir")]) == 1
    assert re.fullmatch(r"opkiln: error: .*No such file.*absent\.mlir'\n", capsys.readouterr().err)


def test_truncated_files(opt):
    for end in range(0, len(GOOD) - 2, 23):
        assert opt(GOOD[:end]).startswith("f.mlir:")


def test_mutated_files_are_refused_or_stay_valid(opt):
    rng, tokens = random.Random(0), re.findall(r'"[^"]*"|[\w%#!.^]+|\s+|.', GOOD)
    words = [n for n, token in enumerate(tokens) if token[-1].isalnum() or token[0] == '"']
    odd = ["", "true", "-1", "9" * 30, "1.5", "[]", "a", '"0x"', "é", "(", "tensor<0xf32>"]
    refused = 0
    for _ in range(250):
        at = rng.choice(words) if rng.random() < 0.8 else rng.randrange(len(tokens))
        alike = [token for token in tokens if token[0] == tokens[at][0]]
        printed = opt(
            "".join([*tokens[:at], rng.choice(rng.choice([alike, odd])), *tokens[at + 1 :]])
        )
        refused += printed.startswith("f.mlir:")
        assert printed.startswith("f.mlir:") or parse_ir(printed)
    assert 100 < refused < 250


def loop(head, takes, gives, results="T<f32[n]>"):
    """A loop over `%x` that may use `%c`, and whose block has nothing in it but a yield."""
    types = {"%s": "T<f32[n]>", "%x": "T<f32[n]>", "%c": "T<bool[m]>"}
    operands, yielded = (", ".join(map(types.get, re.findall(r"%\w", x))) for x in (head, gives))
    return func(
        "%x: T<f32[n]>, %c: T<bool[m]>",
        f"%r:{results.count('T<')} = {head} ({{ ^bb0({takes}): @yield({gives}) : ({yielded}) -> ()",
        f"}}) : ({operands}) -> ({results})",
        RETURN,
    )


FOR, STATE = "@for(%x) <{count = 3, counter = S<i>}>", "%s: T<f32[n]>"
STACKED = FOR.replace("}", ", axes = [2]}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (loop("@for(%x)", STATE, "%s"), "for needs <{count = a size, counter = a new size}>"),
        (loop(FOR.replace("<i>", "<n>"), STATE, "%s"), "the size n is already defined"),
        (loop(FOR, "", "%x"), "the body must take the states (f32[n]), got ()"),
        (loop(FOR, STATE, "%c"), "the body must yield the states (f32[n]), got (bool[m])"),
        (loop(FOR, STATE, "%s, %s"), "must yield 1 states and a value for each of 0 axes"),
        (loop(STACKED, STATE, "%s, %s"), "cannot stack f32[n] along axis 2"),
        (loop(FOR, STATE, "%s", "T<f32[i]>"), "the size i is not defined"),
        (loop(FOR, STATE, "%s").replace('return"()', 'return"(%s)'), "%s is not defined"),
        (loop(FOR, STATE, "%s").replace("yield", "return"), "must end in opkiln.yield"),
        (loop("@while(%x)", STATE, "%s"), "the first operand of while must be bool"),
        (loop("@while(%c, %x)", STATE, "%s"), "bool[m] must be a prefix of that of f32[n]"),
    ],
    ids=lambda x: "" if "\n" in x else x,
)
def test_bad_loops(opt, text, cause):
    assert re.match(rf"f\.mlir:\d+:\d+: .*{re.escape(cause)}", opt(text))
