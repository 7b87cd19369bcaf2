"""The strings that `pt.op` takes."""

import re

import pytest

import opkiln.pytensor as pt
from opkiln.ir.signature import entry_text, parse_signature


@pytest.mark.parametrize(
    ("text", "types"),
    [
        ("", []),
        ("f32[n, 768], f32[], f32", ["f32[n, 768]", "f32[]", "f32"]),
        (" u8 [ h,w , 3, ] ,\n bool[0],", ["u8[h, w, 3]", "bool[0]"]),
        ("float64[n], np.int32, numpy.uint64[1], double", ["f64[n]", "i32", "u64[1]", "f64"]),
        ("u8[n, n//2, (n+1)//2, n-n//3]", ["u8[n, n // 2, (n + 1) // 2, n - (n // 3)]"]),
        ("f32[..., n], u8[ ... ], i8[(n+1)*2]", ["f32[..., n]", "u8[...]", "i8[2 * n + 2]"]),
        ("""'a, b | c', "it's", None, True, -3""", ["'a, b | c'", '"it\'s"', "None", "True", "-3"]),
    ],
)
def test_spellings(text, types):
    assert list(map(entry_text, parse_signature(text))) == types


def test_one_name_is_one_size():
    x, y = parse_signature("f32[n, m], i64[m]")
    assert x.shape[1] is y.shape[0] is not x.shape[0]


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("f32[n", ValueError, "expected a type"),
        ("f32[n] f32", ValueError, "expected a type"),
        ("f32,, f32", ValueError, "expected a type"),
        ("f32[n,, m]", ValueError, "a size is"),
        ("f32[-1]", ValueError, "a size is"),
        ("f32[n + 1]", ValueError, "n must be the size of some axis"),
        ("f32[n], f32[n ** 2]", ValueError, "a size is"),
        ("f32[n], f32[n // 0]", ValueError, "a size is"),
        ("f32[n] | None, f32[n + 1]", ValueError, "n must be the size of some axis"),
        ("f32[n, ...]", ValueError, "batch axes come first"),
        ("f32 |", ValueError, "expected a type"),
        ("'sum", ValueError, "expected a type"),
        ("T[n]", TypeError, "give the dtype variable T its dtypes"),
        ("1 | 2, " * 11, ValueError, "more than 1024 overloads"),
        (f"f32[{2**60 + 1}]", ValueError, "a size is"),
        pytest.param(f"f32[{'9' * 5000}]", ValueError, "a size is", id="long number"),
        pytest.param(f"f32[{'1, ' * 65}]", ValueError, "at most 64 axes", id="65 axes"),
        ("object[n]", TypeError, "not supported"),
        *((name, TypeError, "unknown dtype") for name in ("f33", "f4")),
        *((name, ValueError, "expected a type") for name in ("3f", "01f")),
    ],
)
@pytest.mark.filterwarnings("error")
def test_mistakes_are_reported_where_the_op_is_defined(text, error, cause):
    with pytest.raises(error, match=f"in the signature {re.escape(repr(text))}: .*{cause}"):
        pt.op(text)(lambda *arguments: arguments)


@pytest.mark.parametrize("text", ["f32[n]", "f32[n], f32[n], f32[n]"])
def test_a_signature_must_fit_the_parameters(text):
    with pytest.raises(TypeError, match=r"has the parameters \(x, y\), but the signature"):
        pt.op(text)(lambda x, y: x + y)


def test_the_decorator_needs_strings():
    with pytest.raises(TypeError, match="starts with a capital"):
        pt.op("f32[n]", fastmath="yes")
    with pytest.raises(ValueError, match="no signature uses the dtype variable U"):
        pt.op("T[n]", T="f32", U="f32")
    with pytest.raises(TypeError, match="a signature is a string"):
        pt.op(["f32[n]"])(lambda x: x)
