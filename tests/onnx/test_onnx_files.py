"""External data, and files that are damaged or hostile."""

import os
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_cases import cases, interpreted
from onnx_text import assert_same, normal, parsed

import opkiln.pytensor as pt
from opkiln.ir.errors import CHECK_ERRORS

WEIGHTS = normal(6)
ADD = "(float[?] x) => (float[?] y) { y = Add(x, w) }"


def saved(folder, dims=(6,), **entries):
    """A model whose weights are said to lie where `entries` say. They are in w.bin, from byte 3."""
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").write_bytes(b"pad" + WEIGHTS.tobytes())
    model = parsed(ADD)
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=dims, data_location="EXTERNAL")
    for key, value in ({"location": "w.bin", "offset": 3} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_read_on_import(tmp_path):
    op = pt.from_onnx(saved(tmp_path))
    (tmp_path / "w.bin").write_bytes(b"")
    assert_same(op(WEIGHTS), [2 * WEIGHTS])


def test_external_data_in_attributes_and_subgraphs(tmp_path):
    model = parsed("""(bool c) => (float[6] y) { y = If(c) <
        then_branch = a () => (p) { p = Constant<value = float {0}>() },
        else_branch = b () => (q) { q = Neg(w) }> }""")
    then, otherwise = (x.g for x in model.graph.node[0].attribute)
    then.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(WEIGHTS))
    otherwise.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    options = {"size_threshold": 0, "convert_attribute": True, "location": "data"}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    op = pt.from_onnx(tmp_path / "m.onnx")
    assert_same((*interpreted(op, [True]), *interpreted(op, [False])), [WEIGHTS, -WEIGHTS])


def test_weights_are_in_memory_once(tmp_path):
    pt.from_onnx(saved(tmp_path))
    path = saved(tmp_path, dims=[count := 1 << 23])
    os.truncate(tmp_path / "w.bin", 3 + 4 * count)
    tracemalloc.start()
    try:
        pt.from_onnx(path)
        assert 4 * count < tracemalloc.get_traced_memory()[1] < 5 * count
    finally:
        tracemalloc.stop()


def test_a_folder_of_links_as_in_a_download_cache(tmp_path):
    saved(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in "m.onnx", "w.bin":
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert_same(interpreted(pt.from_onnx(tmp_path / "snapshot/m.onnx"), [WEIGHTS]), [2 * WEIGHTS])


def test_data_outside_the_folder(tmp_path):
    outside = saved(tmp_path / "other").with_name("w.bin")
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in "../other/w.bin", outside, "link", "up/other/w.bin", "a/../../other/w.bin":
        with pytest.raises(ValueError, match=r"m\.onnx: the tensor 'w': .* outside the model's"):
            pt.from_onnx(saved(folder, location=location))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": 4}, "ends at byte 28 of 'w.bin', which has 27; the file may be truncated"),
        ({"offset": -1}, "the offset '-1'"),
        ({"offset": 10**30}, "may be truncated"),
        ({"length": 8}, "it takes 24 bytes, but .* the length '8'"),
        ({"dims": [2**40, 2**40]}, "the constants of a function may take"),
        ({"dims": [-1]}, "a negative size"),
        ({"location": ""}, "not a regular file"),
        ({"location": "pipe"}, "pipe is not a regular file"),
        ({"location": "pointer"}, "pointer is a Git LFS pointer"),
        ({"location": "gone"}, "its data file 'gone' is missing"),
    ],
)
def test_bad_external_data(tmp_path, options, message):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\nsize 24\n")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        pt.from_onnx(saved(tmp_path, **options))


def test_a_proto_does_not_say_where_its_data_is(tmp_path):
    with pytest.raises(ValueError, match="needs the model's path"):
        pt.from_onnx(onnx.load(saved(tmp_path), load_external_data=False))


def with_tensor(**fields):
    (model := parsed(ADD)).graph.initializer.append(TensorProto(name="w", **fields))
    return model.SerializeToString()


def doubling(depth):
    """Each function calls the next twice."""
    header = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    calls = (
        f"{header} f{n} (x) => (y) {{ z = own.f{n + 1}(x) y = own.f{n + 1}(z) }}"
        for n in range(depth)
    )
    last = f"{header} f{depth} (x) => (y) {{ y = Identity(x) }}"
    return parsed(f"(float x) => (float y) {{ y = own.f0(x) }} {' '.join(calls)} {last}", own=1)


RECURSIVE = '<domain: "own", opset_import: ["own": 1]> f (x) => (y) { y = own.f(x) }'
BAD_FILES = {
    "has no graph": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "not an ONNX model": b"<!DOCTYPE html><html>404</html>",
    "truncated": parsed(ADD).SerializeToString()[:40],
    "not UTF-8": with_tensor(data_type=1, float_data=[1]).replace(b"\x01x", b"\x01\xff"),
    "form a cycle": parsed("(float x) => (float y) { a = Add(x, y) y = Neg(a) }"),
    "input 'q'": parsed("(float x) => (float y) { y = Neg(q) }"),
    "names no opset": onnx.ModelProto(graph=parsed(ADD).graph),
    "none is recursive": parsed(f"(float x) => (float y) {{ y = own.f(x) }} {RECURSIVE}", own=1),
    "counting each call of a function": doubling(40),
    r"up to 2\*\*60": parsed(f"(float[{2**62}] x) => (float y) {{ y = Neg(x) }}"),
    "the tensor 'w': .*1000000": with_tensor(data_type=1, dims=[1000000], raw_data=b"1234"),
    "no element type 99": with_tensor(data_type=99),
}


@pytest.mark.parametrize(("message", "data"), BAD_FILES.items(), ids=BAD_FILES)
def test_a_bad_file(tmp_path, message, data):
    (path := tmp_path / "m.onnx").write_bytes(
        data if type(data) is bytes else data.SerializeToString()
    )
    with pytest.raises(ValueError, match=message):
        pt.from_onnx(path)


def test_a_model_that_runtimes_take_and_the_checker_does_not():
    """As from a tool that appends its casts, or a graph that was put together in a script."""
    model = parsed("""(bool c, float[n] x) => (float[] y, z) {
        y = If(c) <then_branch = a () => (y) { y = Neg(p) p = Add(w, w) },
                   else_branch = b () => (q) { q = Identity(x) }>
        z = Add(v, y)
        w = Relu(v)
        v = Neg(x)
    }""")
    model.graph.name = ""
    found = interpreted(pt.from_onnx(model), [True, np.float32([-1, 2])])
    assert [x.tolist() for x in found] == [[-2, 0], [-1, -2]]


def test_a_file_that_is_too_big_is_not_read(tmp_path):
    (path := tmp_path / "m.onnx").touch()
    os.truncate(path, 3 << 30)
    with pytest.raises(ValueError, match="at most 2 GiB"):
        pt.from_onnx(path)


def test_an_absurd_size_is_an_error_of_the_call():
    graph = f"(float x) => (float y) <int64[2] s = {{{2**29}, {2**29}}}> {{ y = Expand(x, s) }}"
    with pytest.raises(MemoryError):
        pt.from_onnx(parsed(graph))(np.array(1, "f4"))


def test_a_changed_byte_gives_an_op_or_one_of_our_errors(tmp_path):
    rng, path, errors = random.Random(0), tmp_path / "m.onnx", 0
    for name in rng.sample(sorted(cases()), 600):
        data = bytearray(cases()[name].model.SerializeToString())
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
        path.write_bytes(data)
        try:
            pt.from_onnx(path)
        except (*CHECK_ERRORS, NotImplementedError):
            errors += 1
    assert 100 < errors < 600
