"""`op.explain()` and `opkiln explain`: what they say, checked against what runs."""

import itertools
import linecache
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from c_caller import Caller
from chains import random_chain
from processes import write_module

import opkiln.pytensor as pt
from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.cli import main
from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.explain import layout, machines, picture, report, stages, text

SVG = "{http://www.w3.org/2000/svg}"
SOURCE = """
@pt.op("f32[n]")
def double(x):
    return x * 2

@pt.op("f32[n]")
def broken(x):
    return x.no_such_method()
"""


@pt.op("f32[n, 768], f32[768], f32")
def rms_norm(x, scale, eps):
    mean = pt.mean(x * x, axis=-1, keepdims=True)
    return x / pt.sqrt(mean + eps) * scale


@pt.op("f32[n, d]")
def centre(x):
    mean = x.mean(axis=0)
    return x - mean


def words_in(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_one_kernel_with_its_lines_bytes_lanes_and_threads():
    said = rms_norm.explain(target="x86-64-v3", sizes={"n": 1000})
    first = rms_norm.__wrapped__.__code__.co_firstlineno
    assert said.startswith("rms_norm(x: f32[n, 768], scale: f32[768], eps: f32) -> f32[n, 768]\n")
    assert re.search(
        r"^1 kernel for x86-64-v3 with \d+ thread.*6\.1 MB moved at n = 1000$", said, re.M
    )
    assert re.search(rf"explain\.py:{first + 2}  mean = pt\.mean.* \[multiply, sum, divide\]", said)
    assert re.search(
        rf"explain\.py:{first + 3}  return x /.* \[add, sqrt, divide, multiply\]", said
    )
    assert "reads x (3.1 MB), eps (4 bytes), scale (3.1 kB); writes result0 (3.1 MB)" in said
    assert "vector width 8 along 768" in said
    assert "not fused" not in said
    assert "1 thread, as there is too little work" in rms_norm.explain(sizes={"n": 1})


def test_a_refused_fusion_has_its_value_its_line_and_its_reason():
    said = centre.explain()
    _, first, second, refusals = said.split("\n\n")
    assert "mean = x.mean(axis=0)" in first
    assert "return x - mean" in second
    assert "mean = x.mean" not in second
    assert re.search(r"t\d+: f32\[d\], the divide at test_explain.py:\d+\n", refusals)
    assert "its reduction would be done again all along a broadcast" in refusals


def test_kernels_that_run_block_by_block_are_one():
    op = pt.op("f32[n, 64], f32[m, 64]")(lambda q, k: pt.softmax(q @ k.T, axis=-1) @ k)
    together = op.explain(target="x86-64-v3", sizes={"n": 1000, "m": 500})
    assert re.search(r"\n1 kernel for .*\n\nkernel 1 \(\d stages, which hand over", together)
    assert "reads q (256.0 kB), k (128.0 kB); writes result0 (256.0 kB)" in together
    assert "vector width 8, in register tiles of" in together
    assert "not fused" not in together
    assert re.search(r"not fused\n  t\d+: f32\[n, m\]", op.explain(sizes={"n": 2, "m": 500}))
    assert re.search(r"(?s)blocks \(.*pack local.*multiply local", op.explain("kernel"))
    assert "on transposed tiles" in pt.op("f32[n, m]")(lambda x: x.T + 1).explain()


def test_a_loop_in_a_kernel_has_the_lines_of_its_body():
    @pt.op("f32[t, c]")
    def smooth(x):
        def step(y, row):
            y = 0.5 * y + row
            return y, y

        return pt.scan(step, x[0], x)[1]

    said = smooth.explain(target="x86-64-v3", sizes={"t": 10, "c": 20})
    assert re.search(
        r"kernel 1 \(loop\)\n.*y = 0.5 \* y \+ row +\[multiply, add\]\n.*for loop", said
    )
    assert "reads x (800 bytes); writes result0 (800 bytes)" in said
    lanes, count = re.search(r"vector width (\d+) along c, (\d+) vectors", said).groups()
    assert f"phi <{int(lanes) * int(count)} x float>" in smooth.explain("llvm", target="x86-64-v3")
    assert {"state", "multiply", "for loop"} <= set(words_in(said.svg))
    assert re.search(r"= loop \(\S+ < t\): %\d+ = %\d+, then %\d+", smooth.explain("kernel"))


def test_a_loop_that_the_host_runs_says_why_and_how_often():
    op = pt.op("f32[n, n], i64")(lambda x, k: pt.fori_loop(0, k, lambda i, s: s @ x, x))
    said = op.explain(sizes={"n": 50, "k": 7})
    assert "230.0 kB moved at n = 50, k = 7" in said  # A copy, and then three matrices a step.
    assert "kernel 2 (runs 7 times)" in said
    assert "not vectorised, as each step replaces a whole array" in said
    assert re.search(r"(?s)for \S+ < .*kernel.*swap result0, next", op.explain("kernel"))


@pytest.mark.parametrize(
    ("function", "read", "written"),
    [
        (lambda x: x[1:] + x[:-1], 400, 396),
        (lambda x: x[:10] * 2, 40, 40),
        (lambda x: x[:, None] * x[:2], 400, 800),
    ],
)
def test_an_element_counts_once(function, read, written):
    said = pt.op("f32[n]")(function).explain(sizes={"n": 100})
    assert f"reads x ({read} bytes); writes result0 ({written} bytes)" in said


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: pt.exp(x) + y, [(3000, 100)] * 2),
        (lambda x, y: (x * y).sum(axis=0), [(30000, 100)] * 2),
        (lambda x, y: pt.tanh(x @ y.T), [(300, 100)] * 2),
    ],
)
def test_the_tasks_are_those_that_run(function, shapes, tmp_path):
    op = pt.op("f32[n, d], f32[n, d]")(function)
    job = Job("ops", op.__opkiln_ir__("f"), this_cpu())
    (path := tmp_path / "ops.so").write_bytes(job.build())
    caller = Caller(path)
    assert caller.call("opkiln_ops_f_0", *(np.ones(shape, "f4") for shape in shapes)) == 0
    said = op.explain(sizes=dict(zip("nd", shapes[0], strict=True)))
    assert sum(map(int, re.findall(r"on (\d+) tasks", said))) == caller.tasks > 1


@pytest.mark.parametrize(
    ("target", "lanes", "register"),
    [("x86-64-v2", 2, "%xmm"), ("x86-64-v4", 8, "%zmm"), ("aarch64-linux", 2, ".2d")],
)
def test_the_vector_width_is_that_of_the_code(target, lanes, register):
    op = pt.op("f64[n]")(lambda x: x * x)
    assert f"vector width {lanes} along n, 4 vectors at a time" in op.explain(target=target)
    assert f"fmul <{4 * lanes} x double>" in op.explain("llvm", target=target).replace(
        "contract ", ""
    )
    assert register in op.explain("assembly", target=target)


@pytest.mark.parametrize(
    ("function", "n", "expected"),
    [
        (pt.cumulative_sum, 1000, "vector width 8 along n; 1 thread"),
        (pt.cumulative_prod, 10**6, "vector width 1; 1 thread, as the work does not divide"),
        (pt.sort, 100, "vector width 8; 1 thread"),
        (pt.argsort, 10**6, r"vector width 4; \d+ threads? on 32 tasks"),
    ],
)
def test_scans_and_sorts(function, n, expected):
    said = pt.op("f32[n]")(function).explain(target="x86-64-v3", sizes={"n": n})
    assert re.search(expected, said.split("\n\n")[-2 if "not fused" in said else -1])


def test_the_other_stages():
    assert rms_norm.explain("tensor") == rms_norm.ir()
    assert re.search(
        r"%\d+\(i\.0\): f32 = sum of %\d+ over \(i\.1 < 768\)", rms_norm.explain("kernel")
    )
    assert "# As the target runs it" in centre.explain("kernel")
    compile(source := rms_norm.explain("cuda"), "kernel", "exec")
    assert "group_add" in source
    said = rms_norm.explain(target="cuda", sizes={"n": 1000})
    assert "vector width 4; 250 blocks of 256 threads" in said


def test_ptx():
    pytest.importorskip("numba_cuda")
    assert re.search(r"\.entry kernel.*sqrt\.rn\.f32", rms_norm.explain("ptx"), re.DOTALL)


def test_a_notebook_gets_the_picture_and_a_prompt_the_text():
    said = centre.explain()
    assert repr(said) + "\n" == said
    words = words_in(said._repr_svg_())
    assert {"x: f32[n, d]", "kernel 1", "sum", "kernel 2", "subtract"} <= set(words)
    assert any(word.startswith("not fused: its reduction") for word in words)
    assert centre.explain("kernel")._repr_svg_() is None


def test_the_source_of_a_cell_is_found_and_stays_text(monkeypatch):
    code = "f = lambda x: x + 1  # </text><script>&\x1b[2J\x01\n"
    monkeypatch.setitem(linecache.cache, "<cell & 1>", (len(code), None, [code], "<cell & 1>"))
    exec(compile(code, "<cell & 1>", "exec"), names := {})
    names["f"].__name__ = "]]></title><script>\0\udcff"
    said = pt.op("f32[n]")(names["f"]).explain()
    line = r"<cell & 1>:1  f = lambda x: x + 1  # </text><script>&\x1b[2J\x01"
    assert line in said
    assert line in words_in(said.svg)
    assert said.replace("\n", "").isprintable()
    tags = {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(said.svg).iter()}
    assert tags == {"svg", "title", "g", "rect", "text", "path"}


def test_every_overload_and_an_op_with_no_kernel():
    said = pt.op("f32[0]", "i8[n]")(lambda x: x + x).explain()
    assert re.findall(r"(?m)^(\d) kernels? for", said) == ["0", "1"]
    assert sum(word.startswith("<lambda>(x: ") for word in words_in(said.svg)) == 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stage": "sass"}, ValueError, "unknown stage 'sass'; the stages are tensor, kernel"),
        ({"target": "tpu"}, ValueError, "unknown target 'tpu'; the targets are cpu, cuda"),
        ({"sizes": {"m": 1}}, ValueError, "centre has no size 'm'; it has d, n"),
        ({"sizes": {"n": -1}}, ValueError, "the size n must be from 0 to"),
        ({"sizes": {"n": 1.5}}, TypeError, "the size n must be an integer, got 1.5"),
    ],
)
def test_a_bad_request_is_named(options, error, message):
    with pytest.raises(error, match=message):
        centre.explain(**options)


def test_the_command(tmp_path, capsys):
    def said(source, *options, status=0):
        assert main(["explain", str(source), *options]) == status
        return "".join(capsys.readouterr())

    folder = "a b" if tmp_path.drive else "a: b"  # Either way, the path has a colon.
    path = write_module(tmp_path / folder / "ops.py", SOURCE)
    assert "800 bytes moved at n = 100" in said(f"{path}:double", "--size", "n=100")
    assert "kernel 1" in words_in(said(f"{path}:double", "--svg"))
    assert "return x * 2" in said(f"{path}:double", "--svg", str(tmp_path / "double.svg"))
    assert "multiply" in words_in((tmp_path / "double.svg").read_text())
    titles = re.findall(r"(?m)^==== (\w+) ====$", said(f"{path}:double", "--stage"))
    assert titles == ["tensor", "kernel", "llvm", "assembly", "cuda", "ptx"]
    (tmp_path / "ops.mlir").write_text(said(f"{path}:double", "--stage", "tensor"))
    assert "return x * 2" in said(f"{tmp_path / 'ops.mlir'}:double")
    assert "has no op 'np'; it has double, broken" in said(f"{path}:np", status=1)
    assert "expected SOURCE:OP" in said("ops.py", status=1)


def check_random_program(seed):
    program = random_chain(seed)
    (func,) = pt.op(program.signature())(program.function(pt)).__opkiln_ir__("chain")
    for machine in (machines.Cpu(LEVELS["x86-64-v3"], 4), machines.Gpu()):
        for sizes in ({}, dict.fromkeys("nmk", seed % 3)):
            found = report.report(func, machine, sizes, {})
            assert all(kernel.passes for kernel in found.kernels)
            stored = {x for kernel in found.kernels for x in kernel.outputs}
            assert {x for x in stored if x.kind == "temporary"} <= set(found.refusals)
            assert text.as_text(found).count("\nkernel ") == len(found.kernels)
        words = words_in(picture.as_svg([found]))
        assert sum(word.startswith("kernel ") for word in words) == len(found.kernels)
        assert stages.print_stage("kernel", {"chain": func}, machine, None).count("plan chain")


def test_random_programs_have_a_reason_for_every_temporary(request):
    for seed in range(1000 if request.config.getoption("--exhaustive") else 15):
        check_random_program(seed)


def test_boxes_never_overlap_and_edges_lead_down():
    rng = np.random.default_rng(0)
    boxes = [layout.Box(*rng.integers(1, 50, 3)) for _ in range(40)]
    edges = [pair for pair in itertools.combinations(boxes, 2) if rng.random() < 0.06]
    placed = layout.Drawing(boxes, edges, (5, 5))
    for a, b in itertools.combinations(boxes, 2):
        beside = a.x + a.right < b.x - b.left or b.x + b.right < a.x - a.left
        assert beside or a.top + a.height < b.top or b.top + b.height < a.top
    for points in placed.routes().values():
        assert [y for _, y in points] == sorted(y for _, y in points)
        assert all(0 <= x <= placed.width and 0 <= y <= placed.height for x, y in points)
