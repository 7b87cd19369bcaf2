"""When an op is compiled, when it is found, and what happens when either goes wrong."""

import os
import sys

import numpy as np
import pytest
from processes import python, python_error, write_module
from wheels import copy_source

import opkiln.pytensor as pt
from opkiln.aot import settings
from opkiln.aot.building import compiler
from opkiln.aot.format import files

X = np.float32([1, 2, 3])
ABORTED = 0xC0000409 if sys.platform == "win32" else -6
CALL = "print(pt.op('f32[n]')(lambda x: x * 2)(np.float32([1, 2, 3])))\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("OPKILN_JIT", raising=False)
    return tmp_path / "cache"


def times(factor):
    return pt.op("f32[n]")(lambda x: x * factor)(X).tolist()


def test_a_second_process_needs_no_compiler(cache):
    assert python(CALL) == "[2. 4. 6.]"
    (entry,) = cache.iterdir()
    imported = "print({'llvmlite', 'opkiln.aot.building.compiler'} & set(sys.modules))"
    assert python(CALL + imported, OPKILN_JIT=0, PATH="") == "[2. 4. 6.]\nset()"
    assert list(cache.iterdir()) == [entry]
    assert cache.stat().st_mode & 0o777 == 0o700 or sys.platform == "win32"


def test_editing_a_helper_recompiles_and_moving_it_does_not(tmp_path, cache):
    code = "import helper; print(pt.op('f32[n]')(lambda x: helper.f(x))(np.float32([3])))"
    for text, printed, entries in [
        ("def f(x): return x + x", "[6.]", 1),
        ("def f(x): return x * x", "[9.]", 2),
        ("\n\ndef f(y):\n    return y * y", "[9.]", 2),
    ]:
        write_module(tmp_path / "helper.py", text)
        assert python(code, cwd=tmp_path, PYTHONDONTWRITEBYTECODE=1) == printed
        assert len(list(cache.iterdir())) == entries


def test_a_file_in_any_folder_of_the_compiler_changes_its_fingerprint(tmp_path):
    root = copy_source(tmp_path / "opkiln")
    sources = (path for name in ("ir", "codegen", "aot") for path in (root / name).rglob("*.py"))
    one_in_each = {path.parent: path for path in sorted(sources)}.values()
    code = """
    from opkiln.aot.building.cache import compiler_fingerprint
    print(compiler_fingerprint())
    for path in sys.argv[1:]:
        with open(path, "a") as file:
            file.write("# edited")
        compiler_fingerprint.cache_clear()
        print(compiler_fingerprint())
    """
    fingerprints = python(code, *one_in_each, PYTHONPATH=tmp_path).split()
    assert len(set(fingerprints)) == 1 + len(one_in_each) > 20


def test_any_change_of_a_captured_constant_recompiles():
    assert (times(2), times(3)) == ([2, 4, 6], [3, 6, 9])
    assert np.signbit([times(0.0), times(-0.0)]).tolist() == [[False] * 3, [True] * 3]
    table = np.zeros(5000, np.float32)
    for value in (1, 2):
        table[2500] = value
        assert pt.op("i64[n]")(lambda i: pt.take(table, i))(np.array([2500])) == value


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-100], lambda x: x[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(cache, damage):
    times(2)
    (entry,) = cache.iterdir()
    intact = entry.read_bytes()
    files.remove(entry)
    entry.write_bytes(damage(intact))
    assert times(2) == [2, 4, 6]
    assert entry.read_bytes() == intact


def test_with_jit_off_a_miss_is_an_error(monkeypatch):
    times(2)
    monkeypatch.setenv("OPKILN_JIT", "0")
    assert times(2) == (pt.asarray(X) * 2).tolist() == [2, 4, 6]
    with pytest.raises(pt.BuildError, match="not prebuilt or cached, and OPKILN_JIT=0 forbids"):
        times(3)


def test_a_cache_that_cannot_be_made_is_no_obstacle(cache):
    cache.touch()
    assert times(2) == [2, 4, 6]


def test_an_entry_that_cannot_be_written_is_no_obstacle(cache):
    times(2)
    (entry,) = cache.iterdir()
    entry.rename(cache.with_name("loaded"))
    entry.mkdir()
    assert times(2) == [2, 4, 6]
    assert list(cache.iterdir()) == [entry]


def test_a_read_only_cache_is_still_read(cache, monkeypatch):
    times(2)
    cache.chmod(0o500)
    assert times(3) == [3, 6, 9]
    monkeypatch.setenv("OPKILN_JIT", "0")
    assert times(2) == [2, 4, 6]


def test_a_cache_that_anyone_can_write_is_neither_read_nor_written(cache, monkeypatch):
    times(2)
    cache.chmod(0o777)
    assert times(3) == [3, 6, 9]
    assert len(list(cache.iterdir())) == 1
    monkeypatch.setenv("OPKILN_JIT", "0")
    with pytest.raises(pt.BuildError):
        times(2)


def test_the_default_folder(monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", "")
    monkeypatch.setenv("HOME", "/home/user")
    for base, folder in [("/base", "/base"), ("", "/home/user/.cache"), ("x", "/home/user/.cache")]:
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        assert settings.cache_directory() == f"{folder}/opkiln"
    monkeypatch.setattr(os.path, "expanduser", str)
    assert settings.cache_directory() == f"/tmp/cache-{os.geteuid()}/opkiln"


@pytest.mark.parametrize(
    ("name", "read", "values"),
    [
        ("OPKILN_JIT", settings.may_compile, ["no", "2"]),
        ("OPKILN_CPU", settings.highest_level, ["avx2", "x86-64-v5", "x86-64"]),
        ("OPKILN_NUM_THREADS", settings.threads, ["0", "-1", "1.5", "²", "1025", "9" * 5000]),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, read, values):
    for value in values:
        monkeypatch.setenv(name, value)
        with pytest.raises(ValueError, match=f"^{name} must be .*, got '{value}'"):
            read()
    assert python_error(CALL, **{name: values[0]}).startswith(f"ValueError: {name} must be")


@pytest.fixture
def fake_llvmlite(tmp_path, monkeypatch):
    """The file that a new compiler process will import as llvmlite."""
    monkeypatch.setattr(compiler, "_idle", [])
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "llvmlite.py"
    compiler._stop_idle()


def test_a_dying_compiler_is_an_exception(fake_llvmlite):
    fake_llvmlite.write_text("import os\nos.write(2, b'LLVM ERROR: no')\nos.kill(os.getpid(), 9)")
    with pytest.raises(pt.InternalError, match=r"compiler died .*LLVM ERROR: no \(exit status -9"):
        times(2)
    fake_llvmlite.unlink()
    assert times(2) == [2, 4, 6]


def test_an_idle_compiler_that_died_is_replaced():
    times(2)
    for worker in compiler._idle:
        worker.process.kill()
        worker.process.wait()
    assert times(3) == [3, 6, 9]


def test_what_python_prints_as_it_starts_does_not_disturb_the_compiler(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    assert python(CALL, PYTHONPATH=tmp_path) == "Welcome\n[2. 4. 6.]"


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("echo out of space >&2; exit 1", "ld failed: out of space"),
        ("kill -9 $$", "ld failed: its exit status is -9"),
        ("exit 0", "ld did not write a whole library"),
        ("echo half >linked", "ld did not write a whole library"),
    ],
)
def test_a_failing_linker_is_an_exception(tmp_path, cache, script, ending):
    (tmp_path / "ld").write_text(f"#!/bin/sh\n{script}")
    os.chmod(tmp_path / "ld", 0o755)
    error = python_error(CALL, PATH=tmp_path)
    assert "BuildError: cannot build <lambda>" in error
    assert error.endswith(ending)
    assert not list(cache.iterdir())


def test_a_fatal_error_in_llvm_is_an_exception(fake_llvmlite, monkeypatch):
    """The baseline CPU has no such instruction, so LLVM aborts."""
    fake_llvmlite.with_name("sitecustomize.py").write_text(
        "from opkiln.codegen.llvm import machine\n"
        "real = machine.object_code\n"
        "machine.object_code = lambda text: real(text + 'define i32 @f(i32 %x) {'\n"
        "    '%y = call i32 @llvm.x86.bmi.pdep.32(i32 %x, i32 %x) ret i32 %y }')\n"
    )
    with monkeypatch.context() as sabotaged:
        sabotaged.setenv("PYTHONPATH", str(fake_llvmlite.parent))
        ending = rf"(?s)compiler died .*LLVM ERROR.*status {ABORTED}"
        with pytest.raises(pt.InternalError, match=ending):
            times(2)
    assert times(2) == [2, 4, 6]


def test_a_compiler_that_cannot_start_is_an_exception(fake_llvmlite, monkeypatch):
    monkeypatch.setattr("sys.executable", str(fake_llvmlite))
    with pytest.raises(
        pt.BuildError, match=r"cannot start the compiler .*(No such file|WinError 2)"
    ):
        times(2)
