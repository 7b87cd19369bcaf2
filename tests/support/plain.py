"""Holds an op to its plain function."""

import copy

import numpy as np
import pytest
from control_flow import interpreted
from numpy.testing import assert_allclose

import opkiln.pytensor as pt
from opkiln.ir.graph import nested


def agrees(signature, function, *calls, native=False):
    """In its results, their dtypes and its arguments, or in its exception. Gives the op's ops."""
    op = pt.op(signature)(function) if native else interpreted(signature, function)
    for call in calls:
        ours, theirs = (copy.deepcopy(call if type(call) is tuple else (call,)) for _ in range(2))
        try:
            wanted = function(*theirs)
        except Exception as error:
            with pytest.raises(type(error)):
                op(*ours)
            continue
        got = op(*ours)
        pairs = zip(got, wanted, strict=True) if type(wanted) is tuple else [(got, wanted)]
        for x, y in [*pairs, *zip(ours, theirs, strict=True)]:
            if y is not None:
                assert np.shape(x) == np.shape(y)
                assert_allclose(x, y, rtol=1e-13)
            if isinstance(y, np.ndarray | np.generic):
                assert x.dtype == y.dtype
    return None if native else [x.name for x in nested(op.func.operations)]


def refused(signature, function, text):
    with pytest.raises(TypeError, match=text) as caught:
        interpreted(signature, function)
    assert function.__code__.co_filename in str(caught.value)
