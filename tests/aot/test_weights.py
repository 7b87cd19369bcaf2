"""Big constants: stored once, mapped at load, verified, and cheap to build."""

import pickle
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from plans import func_of, nodes, on_cpu, traced
from processes import output, python, python_error, write_module
from shipped_ops import needs, needs_zig

import opkiln.pytensor as pt
from opkiln.aot.building import cache
from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.format import artifact, elf, files, weights
from opkiln.codegen.kernel_ir.nodes import Load
from opkiln.codegen.kernel_ir.plan import flattened
from opkiln.ir import blobs, limits
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir

OPKILN, PATCHELF = (Path(sys.executable).with_name(name) for name in ("opkiln", "patchelf"))
SOURCE = """
TABLE = np.arange(300_000, dtype=np.int32) * 3

@pt.op("i64", "i32")
def look_up(i):
    return pt.asarray(TABLE)[i]

@pt.op("i64")
def twice(i):
    return pt.asarray(TABLE.copy().reshape(-1, 2))[i, 1] * 2
"""
TABLE, ROWS = np.arange(300_000, dtype=np.int32) * 3, np.array([299_999, 7])
PROGRAM = """
#include "ops.h"
int main(void) {
    int32_t x;
    return ops_twice(149999, &x, NULL) || printf("%d", x) < 0;
}
"""


def build(folder, *flags, **settings):
    source = write_module(folder / "ops.py", SOURCE)
    printed = output(OPKILN, "build", source, "-o", folder / "out", *flags, **settings)
    return Path(printed.splitlines()[-1])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build(tmp_path_factory.mktemp("weights"))


def look_up():
    return pt.op("i64[n]")(lambda rows: pt.asarray(TABLE)[rows])


def check(path):
    ops = pt.load(path)
    assert (ops.look_up(299_999), ops.twice(149_999)) == (899_997, 1_799_994)


def test_every_op_overload_and_level_shares_one_copy(path):
    check(path)
    verified = artifact.read(path)[0]
    assert (verified.oldest_runtime, verified.manifest["weights"]) == (3, 1_200_128)
    assert path.stat().st_size < 1.2 * TABLE.nbytes
    assert "weights:  1,200,128 bytes" in output(OPKILN, "inspect", path)


def test_they_are_mapped_from_the_file(path):
    check(path)
    offset = elf.Elf(path.read_bytes()).sections[weights.SECTION].offset
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    assert any(f" r--p {offset:08x} " in line and line.endswith(str(path)) for line in maps)


def test_they_pass_through_neither_text_nor_llvm():
    op = look_up()
    for stage in "tensor", "llvm", "assembly":
        text = op.explain(stage)
        assert blobs.name_of(TABLE) in text
        assert len(text) < TABLE.nbytes / 5
    with pytest.raises(ValueError, match=r"lacks the elements of a constant; op\.ir\(\) has them"):
        parse_ir(op.explain("tensor"))
    assert print_ir(parse_ir(op.ir())) == op.ir()


def test_one_changed_element_changes_the_key():
    def key(table):
        op = pt.op("i64")(lambda i: pt.asarray(table)[i])
        return Job("f", op.__opkiln_ir__("f"), this_cpu()).key

    assert key(TABLE) == key(TABLE.copy()) != key(np.where(TABLE == 3000, 0, TABLE))


def test_all_the_uses_of_an_array_share_a_snapshot_until_it_changes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONSTANT_BYTES", 2 * 8000)

    def function(x):
        table = np.ones(1000)
        for _ in iter(range(5)):
            x = x + table
        table[-1] = 10
        return x + table

    assert pt.op("f64[1000]")(function)(np.zeros(1000))[-2:].tolist() == [6, 15]


def test_a_view_of_bytes_is_not_copied():
    frozen = np.frombuffer(TABLE.tobytes(), np.int32).reshape(-1, 3)
    assert blobs.snapshot(frozen, frozen.dtype) is frozen
    for array in frozen.T, np.frombuffer(memoryview(TABLE).toreadonly(), np.int32):
        assert not np.shares_memory(blobs.snapshot(array, array.dtype), array)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (50,), (7, 3), (2, 3, 20)])
def test_slabs_cover_an_array_in_order(shape, monkeypatch):
    monkeypatch.setattr(blobs, "_SLAB_BYTES", 64)
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    parts = [array[at] for at in blobs.slabs(shape, 8)]
    assert all(part.nbytes <= 64 for part in parts)
    np.testing.assert_array_equal(blobs.assembled(parts, array.dtype, shape), array, strict=True)


def test_any_nonzero_byte_is_true():
    mask = (np.arange(5000) % 3).astype(np.uint8).view(bool)
    assert pt.op("i64")(lambda k: (mask * k).sum())(1) == 3333


def tied(table, transposed):
    """Gathers rows of the table, and multiplies by it."""

    def function(rows, x):
        weights = pt.asarray(table)
        sums = "int32" if table.dtype == np.int8 else x.dtype
        return weights[rows], pt.matmul(x, weights.T if transposed else weights, dtype=sums)

    return function


@pytest.mark.parametrize(
    ("dtype", "entry", "transposed"),
    [("f4", "f32", True), ("f4", "f32", False), ("f2", "f32", True), ("i1", "i8", True)],
)
def test_a_tied_embedding_is_stored_once(dtype, entry, transposed):
    rng = np.random.default_rng(0)
    table = rng.integers(-9, 9, (20_003, 211)).astype(dtype)
    x = rng.integers(-9, 9, (3, table.shape[transposed])).astype("i1" if entry == "i8" else "f4")
    op = pt.op(f"i64[n], {entry}[m, {x.shape[1]}]")(tied(table, transposed))
    gathered, product = op(rows := np.array([0, 17, 20_002, -5]), x)
    np.testing.assert_array_equal(gathered, table[rows], strict=True)
    np.testing.assert_array_equal(product, x @ (table.T if transposed else table).astype(float))
    built = Job("f", op.__opkiln_ir__("f"), this_cpu()).build()
    assert artifact.verify(built, "f").manifest["weights"] < 1.1 * table.nbytes


def test_so_is_one_that_an_epilogue_gathers_from_and_each_matrix_is_packed_once():
    table = np.arange(2e6, dtype="f4").reshape(-1, 200) % 7

    def function(rows, x):
        hidden = x @ table[:200].copy() + pt.asarray(table)[rows]
        return (hidden - hidden.max(1, keepdims=True)) @ pt.asarray(table).T

    op = pt.op("i64[n], f32[n, 200]")(function)
    read = {x for step in flattened(on_cpu(func_of(op)).steps) for x in step.buffers()}
    assert [x.name for x in read if x.data is not None and x.data.size > 1000] == ["panels"] * 2
    rows, x = np.arange(300) * 33, np.eye(300, 200, dtype="f4")
    np.testing.assert_array_equal(op(rows, x), function(rows, x))


def test_a_table_that_is_also_read_in_order_stays_as_it_was():
    table = np.arange(2e6, dtype="f4").reshape(-1, 200)
    function = tied(table, transposed=True)
    plan = on_cpu(traced("i64[n], f32[m, 200]", lambda i, x: (*function(i, x), x[0] * table)))
    read = {
        x.buffer.data.shape
        for x in nodes(plan)
        if isinstance(x, Load) and x.buffer.data is not None
    }
    assert read == {table.shape}


def test_a_pickle_has_them():
    assert pickle.loads(pickle.dumps(look_up()))(ROWS).tolist() == [899_997, 21]


def test_an_op_that_is_too_big_for_the_cache_leaves_the_others_there(tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OPKILN_CACHE_MB", "1")
    pt.op("f32[n]")(lambda x: x + 1)(np.float32([1]))
    before = cache.entries()
    assert look_up()(ROWS).tolist() == [899_997, 21]
    assert cache.entries() == before != []


def test_a_gpu_gets_them_once(cuda):
    op = look_up()
    assert op(pt.asarray(ROWS).to("cuda")).tolist() == [899_997, 21]
    tables = [x for x in op.explain("llvm", target="cuda").splitlines() if ".loaded = " in x]
    assert sum(x.startswith(f"@{blobs.name_of(TABLE)}.loaded = common") for x in tables) == 1


# Damage


def damages(data):
    start, end = (section := elf.Elf(data).sections[weights.SECTION]).offset, len(data)

    def changed(*edits):
        copy = bytearray(data)
        for offset, new in edits:
            copy[offset : offset + len(new)] = new
        return bytes(copy)

    def flip(offset, bit):
        return offset, bytes([data[offset] ^ 1 << bit])

    def swap(x, y, size):
        return (x, data[y : y + size]), (y, data[x : x + size])

    for offset in *range(start, start + section.size, 99_991), start + section.size - 1:
        yield changed(flip(offset, offset % 8))
    yield changed(flip(start + 7, 7), flip(start + 15, 7))
    yield changed(flip(start + 7, 7), flip(start + 4103, 7))
    yield changed((start + 8192, bytes(4096)))
    for distance, size in (8, 8), (4096, 4096), (1 << 19, 1 << 19):
        yield changed(*swap(start, start + distance, size))
    yield from (data[:size] for size in (start, start + 4096, min(end, start + section.size) - 1))


@pytest.mark.parametrize(
    "tools",
    [
        [],
        pytest.param(["strip"], marks=needs("strip")),
        pytest.param(["llvm-strip"], marks=needs("llvm-strip")),
        [f"{PATCHELF} --set-rpath $ORIGIN/../some.libs --add-needed libm.so.6"],
        pytest.param([f"{PATCHELF} --set-soname libops.so", "strip"], marks=needs("strip")),
    ],
    ids=["as built", "strip", "llvm-strip", "patchelf", "both"],
)
def test_tools_leave_them_whole_and_damage_is_refused(path, tmp_path, tools):
    copy = Path(shutil.copy(path, tmp_path))
    for tool in tools:
        output(*tool.split(), copy)
    check(copy)
    for damaged in damages(copy.read_bytes()):
        with pytest.raises(pt.ArtifactError, match="damaged"):
            artifact.verify(damaged, "ops.so")


@pytest.mark.parametrize("threads", ["1", "3", "none can start"])
def test_the_checksum_does_not_depend_on_threads(path, tmp_path, monkeypatch, threads):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(weights, "_PART_BYTES", 1 << 19)
    monkeypatch.setattr(files, "_MAX_READ_BYTES", 0)
    monkeypatch.setenv("OPKILN_NUM_THREADS", threads if threads.isdigit() else "2")
    if not threads.isdigit():
        monkeypatch.setattr(threading.Thread, "start", refuse)
    assert artifact.read(path)[0].manifest["name"] == "ops"
    for damaged in damages(path.read_bytes()):
        (tmp_path / "ops.so").write_bytes(damaged)
        with pytest.raises(pt.ArtifactError, match="damaged"):
            artifact.read(tmp_path / "ops.so")


# Other outputs, systems and linkers


def test_a_standalone_module(tmp_path):
    folder = build(tmp_path, "--standalone").parent
    assert python("import ops; print(ops.twice(149_999))", cwd=folder) == "1799994"


@pytest.mark.parametrize(
    ("compiler", "target", "runner"),
    [
        pytest.param("cc", "cpu", "", marks=needs("cc")),
        pytest.param(
            "aarch64-linux-gnu-gcc",
            "aarch64-linux",
            "qemu-aarch64 -L /usr/aarch64-linux-gnu",
            marks=needs("aarch64-linux-gnu-gcc", "qemu-aarch64"),
        ),
    ],
)
def test_a_c_program(tmp_path, compiler, target, runner):
    folder = build(tmp_path, "--header", "--target", target).parent
    (folder / "main.c").write_text(PROGRAM)
    output(compiler, "main.c", "./ops.opkiln.so", cwd=folder)
    assert output(*runner.split(), "./a.out", cwd=folder) == "1799994"


@pytest.mark.parametrize(
    "linker",
    [
        *(pytest.param(name, marks=needs(name)) for name in ("ld.gold", "ld.lld", "mold")),
        pytest.param("zig", marks=needs_zig),
    ],
)
def test_other_linkers(tmp_path, linker):
    if linker != "zig":
        (tmp_path / linker).symlink_to(shutil.which(linker))
    check(build(tmp_path, PATH=tmp_path, OPKILN_CACHE_DIR=tmp_path / "cache"))


@needs_zig
@pytest.mark.parametrize("target", ["arm64-macos", "x86_64-macos", "x86_64-windows"])
def test_formats_whose_linker_places_them(tmp_path, target):
    data = build(tmp_path, "--header", "--target", target).read_bytes()
    assert data.count(TABLE.tobytes()) == 1
    assert data.index(TABLE.tobytes()) % 64 == 0


# Memory

PEAKS = """
from opkiln.aot.building import compiler
table = np.arange(int(sys.argv[1]) // 8.0)
op = pt.op("f64[n]", "f32[n]")(lambda x: x[0] + table)
assert op(np.ones(1))[-1] == len(table)
for process in "self", compiler._idle[0].process.pid:
    print(int(open(f"/proc/{process}/status").read().split("VmHWM:")[1].split()[0]) >> 10)
"""


def test_the_compiler_needs_no_memory_for_them(tmp_path):
    caller, compiler = map(int, python(PEAKS, 150 << 20, OPKILN_CACHE_DIR=tmp_path).split())
    assert caller < 4 * 150 + 100  # The table, its snapshot, its mapping and the result.
    assert compiler < 250


def test_a_compiler_that_runs_out_of_memory_says_so(tmp_path):
    code = """
        import resource
        from opkiln.aot.building import compiler
        pt.op("f64[n]")(lambda x: x + 1)(np.ones(1))
        pid = compiler._idle[0].process.pid
        size = int(open(f"/proc/{pid}/statm").read().split()[0]) * resource.getpagesize()
        resource.prlimit(pid, resource.RLIMIT_AS, (size + 10**7, size + 10**7))
        pt.op("f64[n]")(lambda x: x[0] + np.arange(5e6))(np.ones(1))
    """
    error = python_error(code, OPKILN_CACHE_DIR=tmp_path)
    assert error.startswith("MemoryError: there is not enough memory to build <lambda>")


@pytest.mark.parametrize(
    ("last_words", "signal"), [("", 9), ("LLVM ERROR: out of memory\\nAllocation failed", 6)]
)
def test_a_compiler_that_dies_of_it_too(tmp_path, last_words, signal):
    (tmp_path / "llvmlite.py").write_text(
        f"import os; os.write(2, b'{last_words}'); os.kill(os.getpid(), {signal})"
    )
    code = 'pt.op("f64[n]")(lambda x: x + 1)(np.ones(1))'
    error = python_error(code, OPKILN_CACHE_DIR=tmp_path / "cache", PYTHONPATH=tmp_path)
    assert error.startswith("MemoryError: ")
    assert "memory" in error


CAPPED = """
import resource
def allow(room):
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + int(room)
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
"""


def test_so_does_a_load_with_no_room_to_verify_or_to_map(tmp_path):
    op = pt.op("i64")(lambda i: pt.asarray(np.arange(5e6))[i])
    (path := tmp_path / "f.so").write_bytes(Job("f", op.__opkiln_ir__("f"), this_cpu()).build())
    for room in 20e6, 70e6:
        error = python_error(CAPPED + f"allow({room}); pt.load(sys.argv[1])", path)
        assert error.startswith(f"MemoryError: there is not enough memory to map {path}, of 4")


@pytest.mark.parametrize("room", [20e6, 60e6], ids=["reading", "parsing"])
def test_and_an_import(tmp_path, room):
    onnx = pytest.importorskip("onnx")
    graph = onnx.GraphProto(initializer=[onnx.numpy_helper.from_array(np.arange(5e6))])
    onnx.save(onnx.ModelProto(graph=graph), path := tmp_path / "model.onnx")
    code = f"import opkiln.pytensor.onnx.reading; allow({room}); pt.from_onnx(sys.argv[1])"
    assert python_error(CAPPED + code, path) == f"MemoryError: {path}: there is not enough memory"


def test_a_constant_past_the_limit_is_refused_before_it_is_copied():
    code = """
table = np.lib.stride_tricks.sliding_window_view(np.zeros(100_000), 50_000)
allow(1e9)
pt.op("i64")(lambda i: pt.asarray(table)[i, i]).ir()
"""
    assert "may take 17,179,869,184 bytes" in python_error(CAPPED + code)


def test_a_model_past_the_limit_is_refused_before_any_of_it_is_read(tmp_path):
    onnx = pytest.importorskip("onnx")
    tensor = onnx.TensorProto(dims=[1 << 30], data_location="EXTERNAL")
    tensor.data_type = tensor.FLOAT
    tensor.external_data.add(key="location", value="absent.data")
    model = onnx.ModelProto(graph=onnx.GraphProto(initializer=[tensor] * 5))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="may take 17,179,869,184 bytes, and these take 21,"):
        pt.from_onnx(path)
