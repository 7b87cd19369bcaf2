"""The onnx package's node cases: interpreted, and a few compiled. See `make onnx`."""

import random
import re

import numpy as np
import pytest
from onnx_cases import as_tuple, cases, compare, imported, outcomes

import opkiln.pytensor as pt

#: All the plain cases that are refused.
REFUSED = re.compile(
    r"test_(adagrad|adam|ai_onnx_ml|bernoulli|dequantizepacked|image_decoder|(nesterov_)?momentum"
    r"|scan_sum|tfidfvectorizer|training_dropout(_default)?(_mask)?$"
    r"|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)


def sample(count, seed):
    names = [x.name for x in cases().values() if x.is_plain and not REFUSED.match(x.name)]
    return random.Random(seed).sample(sorted(names), count)


def failures(found):
    return {name: x for name, x in found.items() if x[0] not in ("passed", "inexact")}


@pytest.mark.parametrize("third", range(3))
@pytest.mark.sampled(1)
def test_every_plain_case_passes_or_is_refused_by_name(third):
    names = sorted(x.name for x in cases().values() if x.is_plain)[third::3]
    found = outcomes(names, "interpreter")
    refused = {name: found.pop(name) for name in names if REFUSED.match(name)}
    assert failures(found) == {}
    assert len(found) > 1900 / 3
    for name, (outcome, reason) in refused.items():
        assert outcome == "refused", name
        assert any(f"{x.op_type} node" in reason for x in cases()[name].model.graph.node), name


def test_no_other_case_gives_a_wrong_value():
    found = outcomes([x.name for x in cases().values() if not x.is_plain], "interpreter")
    assert {name: x for name, x in found.items() if x[0] == "failed"} == {}


@pytest.mark.parametrize("seed", range(2))
def test_a_compiled_sample(seed):
    assert failures(outcomes(sample(25, seed), "compiled")) == {}


def test_a_sample_with_symbolic_sizes():
    # These need some size on import, or name as one a size that they mean to broadcast.
    names = [x for x in sample(400, "symbolic") if not re.search("causal_conv|dft|head_decay", x)]
    assert failures(outcomes(names, "interpreter", symbolic=True)) == {}


def test_the_plain_function_of_a_sample():
    assert failures(outcomes(sample(100, "eager"), "eager")) == {}


@pytest.mark.parametrize("name", ["test_conv_with_strides_padding", "test_gemm_all_attributes"])
def test_on_a_gpu(name, cuda):
    pytest.importorskip("onnx", "1.24")  # `make gpu` takes the packages that it finds.
    op, arguments = imported(case := cases()[name])
    found = as_tuple(op(*(pt.asarray(x).to("cuda") for x in arguments)))
    compare(case, [np.asarray(x.to("cpu")) for x in found])
