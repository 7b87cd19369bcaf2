"""Artifacts that tools have rewritten and accidents have damaged, and manifests of any content."""

import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import output, python

import opkiln.pytensor as pt
from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.cli import main
from opkiln.aot.format import artifact, elf

X, ROWS = np.float32([1, 0, 2, 0, 3, 0])[::2], np.array([2, 0])
PATCHELF = str(Path(sys.executable).with_name("patchelf"))
TOOLS = {
    "strip": ["strip"],
    "llvm-strip": ["llvm-strip"],
    "rpath": [PATCHELF, "--set-rpath", "$ORIGIN/../some.libs"],
    "soname": [PATCHELF, "--set-soname", "libops.so", "--add-needed", "libm.so.6"],
}
#: Loads each file with one bit changed, in a process of its own if the file passes for intact.
FLIPS = """
from opkiln.aot.format import artifact
data = open(sys.argv[1], "rb").read()
for bit in map(int, sys.argv[2:]):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    try:
        artifact.verify(bytes(damaged), "")
    except pt.ArtifactError:
        continue
    if not (child := os.fork()):
        with open(path := sys.argv[1] + ".flipped", "wb") as file:
            file.write(damaged)
        try:
            result = pt.load(path).pick(np.float32([1, 0, 2, 0, 3, 0])[::2], np.array([2, 0]))
        except pt.ArtifactError:
            os._exit(0)
        os._exit(result.tolist() != [6, 2])
    if os.waitpid(child, 0)[1]:
        print(bit)
"""


@pytest.fixture(scope="module")
def data():
    op = pt.op("f32[n], i64[m]")(lambda x, rows: x[rows] * 2)
    # Room in which a test may write another manifest.
    return Job("ops", op.__opkiln_ir__("pick"), this_cpu(), {"pick": " " * 4000}).build()


def rewritten(data, path, *tools):
    path.write_bytes(data)
    for tool in tools:
        if not shutil.which(TOOLS[tool][0]):
            pytest.skip(f"{TOOLS[tool][0]} is not installed")
        output(*TOOLS[tool], path)
    return path


@pytest.mark.parametrize("tools", [*TOOLS, "strip rpath", "strip soname rpath"])
def test_packaging_tools_do_no_damage(data, tmp_path, tools):
    path = rewritten(data, tmp_path / "ops.so", *tools.split())
    assert path.stat().st_size != len(data)
    assert pt.load(path).pick(X, ROWS).tolist() == [6, 2]


@pytest.mark.parametrize("tool", ["strip", "rpath"])
def test_after_them_a_changed_bit_is_refused_or_harmless(data, tmp_path, tool, request):
    """The loader's own tables are where such a bit would kill the process."""
    file = elf.Elf(rewritten(data, path := tmp_path / "ops.so", tool).read_bytes())
    tables = [s for name, s in file.sections.items() if name.startswith((".dyn", ".gnu", ".got"))]
    spans = [(0, 64 + 56 * len(file.segments)), *((s.offset, s.offset + s.size) for s in tables)]
    bits = [bit for start, end in spans for bit in range(8 * start, 8 * end)]
    if not request.config.getoption("--exhaustive"):
        bits = random.Random(0).sample(bits, 150)
    assert python(FLIPS, path, *bits) == ""


def with_manifest(data, text):
    """As a buggy tool might write it, with checksums that match."""
    file = elf.Elf(bytearray(data))
    section = file.content(artifact.SECTION)[28:]
    section[:] = text.ljust(len(section))
    return artifact.seal(bytes(file.data))


def manifest_of(data):
    manifest = artifact.verify(data, "ops.so").manifest
    manifest["ops"]["pick"]["doc"] = "Picks."
    return manifest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"name"', "[" * 3000, "manifest is not JSON"),
        ('"ops": {', '"spo": {', "manifest lacks 'ops'"),
        ('"i64"', '"i128"', r"\['arguments'\]\[1\]\['dtype'\] must be a dtype such as f32"),
        ('["m"]', "[-1]", r"\['shape'\]\[0\] must be a size"),
        ('"results": [', '"results": [], "was": [', "must have one result, or return a tuple"),
        ("opkiln_ops_pick_0", "opkiln_ops_pick_1", "it has no symbol opkiln_ops_pick_1"),
        ("opkiln_ops_pick_0", "malloc", r"\['symbol'\] must be the C name of an op"),
    ],
)
def test_a_bad_manifest_is_named(data, tmp_path, old, new, message):
    text = json.dumps(manifest_of(data)).replace(old, new, 1)
    (tmp_path / "ops.so").write_bytes(with_manifest(data, text.encode()))
    with pytest.raises(pt.ArtifactError, match=message):
        _ = pt.load(tmp_path / "ops.so").pick


def test_keys_of_a_later_release_are_ignored(data, tmp_path):
    text = json.dumps(manifest_of(data)).replace('{"name"', '{"later": [1], "name"')
    (path := tmp_path / "ops.so").write_bytes(with_manifest(data, text.encode()))
    assert pt.load(path).pick(X, ROWS).tolist() == [6, 2]
    assert main(["inspect", str(path)]) == 0


def mutated(x, rng):
    """With one value, somewhere inside, dropped or replaced."""
    if isinstance(x, dict | list) and x and rng.random() < 0.9:
        keys = list(x) if isinstance(x, dict) else range(len(x))
        key = "ops" if "ops" in keys and rng.random() < 0.7 else rng.choice(keys)
        x = x.copy()
        x[key] = mutated(x[key], rng)
        if rng.random() < 0.04:
            del x[key]
        return x
    odd = [None, True, 0, -1, 2**70, 1.5, float("nan"), "", "f32", "bf16", "a\0\ud800", "out"]
    return rng.choice([*odd, [], {}, [x], {"a": x}, [1] * 65, [[]], ["n", 0]])


def test_any_manifest_is_refused_or_usable(data, tmp_path, request, capsys):
    """It is not run: a manifest that lies about its code is beyond any check."""
    rng, manifest, accepted = random.Random(0), manifest_of(data), 0
    count = 20_000 if request.config.getoption("--exhaustive") else 600
    for _ in range(count):
        text = bytearray(json.dumps(mutated(manifest, rng)).encode())
        for _ in range(rng.choice([0, 0, 0, 1, 3])):
            start = rng.randrange(len(text) + 1)
            text[start : start + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        changed = with_manifest(data, bytes(text))
        try:
            found = artifact.verify(changed, "ops.so").manifest
        except pt.ArtifactError as error:
            assert "cannot load ops.so: its manifest" in str(error)  # noqa: PT017
            continue
        accepted += 1
        (path := tmp_path / f"{accepted}.so").write_bytes(changed)
        assert main(["inspect", str(path)]) == 0
        assert capsys.readouterr().out.replace("\n", "").isprintable()
        kernels = pt.load(path)
        for name in found["ops"]:
            try:
                assert repr(getattr(kernels, name)).startswith("<opkiln op")
            except pt.ArtifactError as error:
                assert "it has no symbol" in str(error)  # noqa: PT017
    assert count / 20 < accepted < count / 2
