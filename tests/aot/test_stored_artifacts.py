"""Artifacts that earlier releases built must load and run for good. Never rebuild or remove one.

For a new one, run `opkiln build` on the ops below, and compress the result with `xz`.
"""

import collections
import lzma
import pickle

import numpy as np
import pytest
from folders import STORED

import opkiln.pytensor as pt
from opkiln.aot import settings
from opkiln.aot.cli import main

pytestmark = pytest.mark.skipif(settings.system() != "x86_64-linux", reason="they hold x86-64 code")


@pt.op("f32[n, 3], f32", "i64[n, 3], i64")
def scale(x, factor):
    """Multiplies."""
    return x * factor


@pt.op("f64[n], i32[m]")
def pick(x, rows):
    return x[rows], x[x > 0]


# Version 2 has these two instead.


@pt.op("f64[n], f64[n]")
def add_to(x, y):
    x += y


@pt.op("f64[n]")
def drain(x):
    before = x * 2
    x[:] = 0
    return before


# Its second sample, for the keys of signatures, has this one.
Parts = collections.namedtuple("Parts", "areas rest")


@pt.op("f64[..., n], f64[n + 1] | None, 'sum' | 'max', f64")
def area(heights, edges=None, how="sum", cap=np.inf):
    areas = heights if edges is None else heights * np.diff(edges)
    return {"value": min(getattr(np, how)(areas), cap), "parts": Parts(areas, None)}


# Version 3 has this one.


@pt.op("i64[n]")
def weekday(days):
    return pt.asarray(np.arange(150_000) % 7)[days]


def unpacked(name, folder, tail=b""):
    path = folder / "stored.opkiln.so"
    path.write_bytes(lzma.decompress((STORED / name).read_bytes()) + tail)
    return path


# A file whose size has changed, as after `strip`, is held to its other checksum.
@pytest.mark.parametrize("tail", [b"", b"\0"])
def test_version_1(tmp_path, tail):
    kernels = pt.load(unpacked("artifact-1.xz", tmp_path, tail))
    assert (dir(kernels), kernels.scale.__doc__) == (["pick", "scale"], "Multiplies.")
    big = np.arange(3_000_000).reshape(-1, 3)  # Enough for threads, and for a copy of the view.
    np.testing.assert_array_equal(kernels.scale(big[:, ::-1], 2), big[:, ::-1] * 2, strict=True)
    x, out = np.ones((5, 3), np.float32), np.empty((5, 3), np.float32)
    assert kernels.scale(x, factor=0.5, out=out) is out
    np.testing.assert_array_equal(out, x / 2)
    picked, positive = kernels.pick(pt.asarray([1.0, -2.0, 3.0]), np.int32([-1, 1]))
    assert (picked.tolist(), positive.tolist()) == ([3, -2], [1, 3])
    with pytest.raises(IndexError, match="pick: index 3 is out of bounds for axis 0 with size 3"):
        kernels.pick(np.ones(3), np.int32([3]))
    with pytest.raises(ValueError, match=r"x must be f32\[n, 3\], got f32\[5, 2\]"):
        kernels.scale(x[:, :2], 1)


def test_version_1_on_a_gpu(tmp_path, cuda):
    kernels = pt.load(unpacked("artifact-1.xz", tmp_path))
    x = np.arange(3000, dtype=np.float32).reshape(-1, 3)
    result = kernels.scale(pt.asarray(x).to("cuda"), 2)
    np.testing.assert_array_equal(result.to("cpu").numpy(), x * 2, strict=True)


def test_version_1_can_be_inspected(tmp_path, capsys):
    assert main(["inspect", str(unpacked("artifact-1.xz", tmp_path))]) == 0
    assert "scale(x: i64[n, 3], factor: i64) -> i64[n, 3]\n" in capsys.readouterr().out


@pytest.mark.parametrize("tail", [b"", b"\0"])
def test_version_2(tmp_path, tail):
    kernels, x = pt.load(unpacked("artifact-2.xz", tmp_path, tail)), np.arange(4.0)
    assert kernels.add_to(x[::-2], np.array([10.0, 20])) is None
    assert (kernels.drain(x[1:]).tolist(), x.tolist()) == ([42, 4, 26], [0, 0, 0, 0])
    with pytest.raises(ValueError, match="overlap"):
        kernels.add_to(x, x[::-1])
    with pytest.raises(ValueError, match="drain writes to x, which is read-only"):
        kernels.drain(np.broadcast_to(1.0, 1))


@pytest.mark.parametrize("tail", [b"", b"\0"])
def test_version_2_with_signatures(tmp_path, tail):
    kernels, x = (
        pt.load(unpacked("artifact-2-signatures.xz", tmp_path, tail)),
        np.arange(6.0).reshape(2, 3),
    )
    assert kernels.area(x)["value"].tolist() == [3, 12]
    result = kernels.area(x, [0.0, 1, 3], how="max", cap=9, axis=0)
    assert result["value"].tolist() == [6, 8, 9]
    assert pickle.loads(pickle.dumps(result))["parts"]._fields == ("areas", "rest")
    assert (result["parts"].areas.tolist(), result["parts"].rest) == ([[0, 1, 2], [6, 8, 10]], None)


def test_version_2_on_cuda(tmp_path, cuda):
    kernels, x = pt.load(unpacked("artifact-2.xz", tmp_path)), pt.asarray([1.0, 2, 3]).to("cuda")
    assert (kernels.drain(x[::2]).tolist(), x.tolist()) == ([2, 6], [0, 2, 0])


@pytest.mark.parametrize("tail", [b"", b"\0"])
def test_version_3(tmp_path, tail):
    kernels = pt.load(unpacked("artifact-3.xz", tmp_path, tail))
    assert kernels.weekday(np.array([9, 149_999])).tolist() == [2, 3]


def test_a_pickled_explanation_of_the_first_release():
    stored = b"copkiln.aot.explain\nExplanation\n(Vtext\ntR(dVsvg\nV<svg/>\nsb."
    explanation = pickle.loads(stored)
    assert (repr(explanation), explanation.svg) == ("text", "<svg/>")
