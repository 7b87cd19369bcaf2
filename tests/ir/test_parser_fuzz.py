"""Damaged IR text and signatures are refused with their place, or are programs like any other."""

import random
import re

import pytest
from folders import STORED

from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.llvm import Module
from opkiln.codegen.pipeline import add_cpu
from opkiln.ir.errors import CHECK_ERRORS
from opkiln.ir.ops import OPS
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir
from opkiln.ir.signature import entry_text, parse_signature
from opkiln.ir.systems import SYSTEMS

pytestmark = pytest.mark.filterwarnings("error")

_TEXT = re.sub("//.*", "", (STORED / "ir-1.mlir").read_text())
FUNCS = ['"opkiln.func"' + text for text in _TEXT.split('"opkiln.func"')[1:]]
ODD = [
    *["", "0", "1", "-1", "2", "64", str(2**63), str(-(2**63)), "9" * 99, "1e999", "0x", "true"],
    *["[]", "[[0]]", '""', '"\\"', '"\\FF"', '"{}"', '"%s%n"', "\0", "\ud800", "é", "²", "٣"],
    *["#opkiln.size<n>", "#opkiln.dtype<c64>", "dense<> : tensor<0xf32>", "n * n", "mod(n, 0)"],
    *["bf16", "bool", "c128", "u64", "a", "S", "O", "M8", "V", "f128", "body", "%a:9", "loc("],
    *(f'"opkiln.{name}"' for name in (*OPS, "yield", "return", "func")),
]


def mutated(text, rng):
    """One to three changes: of a token, of every token alike, or of a span or a line."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        kind = rng.choice(["token", "token", "all", "all", "span", "line"])
        parts = re.findall(r".*\n?" if kind == "line" else r'"[^"]*"|[\w%#!.^]+|\s+|.', text) or [
            ""
        ]
        words = [n for n, part in enumerate(parts) if re.match(r'[\w"%]', part)]
        at = rng.choice(words) if words and rng.random() < 0.8 else rng.randrange(len(parts))
        alike = [part for part in parts if part[:1].isalpha() == parts[at][:1].isalpha()]
        new = rng.choice(rng.choice([ODD, alike]))
        if kind == "all":
            parts = [new if part == parts[at] else part for part in parts]
        elif kind == "token":
            parts[at] = new
        else:
            other = rng.randrange(len(parts))
            parts[at : at + rng.randrange(3)] = parts[other : other + rng.randrange(3)]
        text = "".join(parts)
    return text


def is_accepted(text):
    try:
        funcs = parse_ir(text, "f")
    except CHECK_ERRORS as error:
        message = str(error)
    else:
        printed = print_ir(funcs, locations=False)
        assert print_ir(parse_ir(printed), locations=False) == printed
        add_cpu(Module(SYSTEMS["x86_64-linux"]), {"f": funcs[0]}, [LEVELS["x86-64-v3"]])
        return True
    assert re.match(r"f:\d+:\d+: ", message), message
    return False


@pytest.fixture
def count(request):
    return 20_000 if request.config.getoption("--exhaustive") else 150


def test_ir_text(count):
    accepted = 0
    for seed in range(count):
        rng = random.Random(seed)
        try:
            accepted += is_accepted(mutated(*rng.choices(FUNCS, [8, 8, 2, 6, 1]), rng))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert count / 50 < accepted < count / 2


def test_signatures(count):
    accepted = 0
    for seed in range(10 * count):
        text = mutated("f32[n, 768], np.uint8[ ], i64, bool[n, m,]", random.Random(seed))
        try:
            types = parse_signature(text)
        except (TypeError, ValueError) as error:
            message = str(error)
        else:
            assert parse_signature(", ".join(map(entry_text, types))) == types
            accepted += 1
            continue
        assert message.startswith(f"in the signature {text!r}: ")
    assert count / 5 < accepted < 5 * count
