"""Passes know an op only by its records: that in `ir.ops`, and that in `codegen.op_rules`."""

import numpy as np
import pytest
from plans import fused

from opkiln.codegen.op_rules.table import RULES
from opkiln.ir.builder import Builder
from opkiln.ir.canonicalise import canonicalise
from opkiln.ir.definition import OpDefinition
from opkiln.ir.dtypes import BOOL, F32
from opkiln.ir.graph import nested
from opkiln.ir.ops import OPS
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir
from opkiln.ir.scalar import SCALAR_OPS
from opkiln.ir.types import TensorType

VECTOR = TensorType(F32, (3,))


@pytest.fixture
def branching(monkeypatch):
    """A function with an op of two regions, which only this test defines."""

    def type_rule(require, condition, *, then, otherwise):
        return [x.type for x in then.results]

    regions = {"then": "region", "otherwise": "region"}
    monkeypatch.setitem(OPS, "choose", OpDefinition("choose", type_rule, (1, 1), regions))
    builder = Builder("f", {"c": TensorType(BOOL), "x": VECTOR})
    condition, x = builder.func.arguments.values()
    outside = builder.value("map", x, fn="exp")
    with builder.region([]) as then:
        builder.value("map", x, fn="sin")
        then.results = (builder.value("map", x, fn="cos"),)
    with builder.region([]) as otherwise:
        otherwise.results = (
            builder.value("map", outside, builder.value("map", x, fn="cos"), fn="add"),
        )
    return builder.finish(
        builder.create("choose", condition, then=then, otherwise=otherwise), False
    )


def test_several_regions_are_printed_and_parsed(branching):
    text = print_ir([branching])
    assert "}, {" in text
    assert print_ir(parse_ir(text), locations=False) == text


def test_a_value_of_one_region_is_not_defined_in_the_next(branching):
    text = print_ir([branching])
    with pytest.raises(ValueError, match="%3 is not defined"):
        parse_ir(text.replace('"opkiln.map"(%0, ', '"opkiln.map"(%3, '))


def test_each_region_is_canonicalised_on_its_own(branching):
    left = [op["fn"] for op in nested(canonicalise(branching).operations) if op.name == "map"]
    assert left == ["exp", "cos", "cos", "add"]


def test_an_op_with_no_rule_is_an_error(branching):
    with pytest.raises(NotImplementedError, match=r"opkiln\.choose has no rule"):
        fused(branching)


def test_every_op_has_both_records():
    assert RULES.keys() == OPS.keys()
    assert [name for name, op in OPS.items() if not op.reference and not op.regions] == []


@pytest.mark.parametrize(
    ("fn", "dtype", "folds"),
    [("sqrt", "f4", True), ("sqrt", "c8", False), ("abs", "c16", False), ("exp", "f8", False)],
)
def test_constants_fold_only_where_every_target_rounds_alike(monkeypatch, fn, dtype, folds):
    """Whatever the op is said to cost."""
    monkeypatch.setitem(SCALAR_OPS, fn, SCALAR_OPS[fn]._replace(cost=100 if folds else 1))
    builder = Builder("f", {})
    result = builder.value("map", builder.value("constant", value=np.array(2, dtype)), fn=fn)
    (*_, last) = canonicalise(builder.finish([result], False)).operations
    assert (last.name == "constant") == folds
