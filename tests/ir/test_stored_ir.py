"""IR text of every released version loads and runs. Never change a file of `stored/`: add one."""

import re

import numpy as np
import pytest
from folders import STORED
from modes import assert_same

import opkiln.pytensor as pt
from opkiln.aot.cli import main
from opkiln.ir.graph import nested
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import VERSION, print_ir
from opkiln.ir.signature import parse_signature

TEXT = (STORED / "ir-1.mlir").read_text()


def test_there_is_a_sample_of_this_version():
    assert (STORED / f"ir-{VERSION}.mlir").exists()
    names = {op.name for func in parse_ir(TEXT) for op in nested(func.operations)}
    assert len(names) == 23, "the ops of version 1"


def test_version_1_runs(tmp_path):
    """From a folder and a file whose names have spaces and accents, as Notepad saves it."""
    (folder := tmp_path / "mes opérations").mkdir()
    (source := folder / "déjà vu.mlir").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert main(["build", str(source), "-o", str(folder)]) == 0
    ops, x = pt.load(folder), np.arange(-4, 11, dtype=np.float32).reshape(5, 3)
    assert_same(ops.running_sums(x, 0.5), (x.sum(0), x.cumsum(0) / 2))
    assert_same(ops.doubled(numbers=np.int32([0, 1, 99, 300])), (np.int32([128, 198, 300]),))
    assert_same(ops.walk(np.arange(1, 7), np.array([0, 6, 5])), np.array([7, 6, 11]))
    assert_same(ops.walk(np.arange(3), np.array(7, np.uint8)), np.uint8(7))
    with pytest.raises(IndexError, match="index -9 is out of bounds"):
        ops.walk(np.arange(1, 7), np.array([-9]))
    wanted = 0, *np.nonzero(x > 0), np.float64([6, 8, 11, 15, 20])
    assert_same(ops.every_op(x, np.array([4, -5]), -1), tuple(map(np.asarray, wanted)))


def test_version_2_runs(tmp_path):
    assert main(["build", str(STORED / "ir-2.mlir"), "-o", str(tmp_path)]) == 0
    ops, x = pt.load(tmp_path), np.arange(6.0).reshape(2, 3)
    assert_same(ops.row_stride(x[::-1]), np.array(-24))
    with pytest.raises(ValueError, match="the last axis has a stride of 24 bytes"):
        ops.row_stride(x.T)


def test_version_3_runs(tmp_path):
    assert main(["build", str(STORED / "ir-3.mlir"), "-o", str(tmp_path)]) == 0
    assert_same(pt.load(tmp_path).bits(np.float32([1, -0.0])), np.uint32([0x3F800000, 1 << 31]))


def test_version_4_runs(tmp_path):
    assert main(["build", str(STORED / "ir-4.mlir"), "-o", str(tmp_path)]) == 0
    got = pt.load(tmp_path).ordered(np.float32([2, 1, 2]), np.array([1]))
    assert_same(got, (np.float32([2, 2, 1]), np.array([1, 0, 2])))
    got = pt.load(tmp_path).filtered(np.float32([1, 2, 3]), np.float32([100, 10, 1]))
    assert_same(got, np.float32([12, 230]))


SAVED = {
    "CRLF and a byte-order mark": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "joined files": TEXT.replace("\n//", "\n\ufeff//"),
    "tabs and no final newline": TEXT.replace("  ", "\t").rstrip(),
    "no-break spaces": TEXT.replace(" = ", "\xa0=\xa0"),
    "one line": " ".join(re.sub("//.*", "", TEXT).split()),
    "spaces in types": re.sub(r"tensor<(\w+)>", r"tensor <\n\1 >", TEXT).replace("[n", "[ n "),
}


@pytest.mark.parametrize("name", SAVED)
def test_text_as_people_save_it(name):
    texts = (print_ir(parse_ir(text), locations=False) for text in (SAVED[name], TEXT))
    assert next(texts) == next(texts)


@pytest.mark.parametrize(
    "text",
    ["\ufefff32[n, 3],\r\ni8\r\n", " \ufeff f32\t[ n ,\xa03 ] ,\ri8", "\nf32[n,\r\n3], i8,\n"],
)
def test_signatures_as_people_save_them(text):
    assert parse_signature(text) == parse_signature("f32[n, 3], i8")
