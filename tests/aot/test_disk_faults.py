"""The cache and `opkiln build` among other users, other processes, kills and full disks."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from processes import python, write_module

import opkiln.pytensor as pt
from opkiln.aot import loader
from opkiln.aot.building import cache
from opkiln.aot.cli import main
from opkiln.aot.format import artifact, files

X = np.float32([1, 2, 3])
FORKING = """
import functools, signal
from opkiln.aot.building import cache, compiler
X = np.float32([1, 2, 3])
double = lambda: pt.op("f32[n]")(lambda x: x * 2)(X).tolist()

def forked(function):
    if not (child := os.fork()):
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return child

def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def remember_builds():
    "So that each child goes through the cache, but starts no compiler of its own."
    real, known = compiler.run, {}
    def run(*job):
        if (key := repr(job[:-1])) not in known:  # The last is a temporary folder.
            known[key] = real(*job)
        return known[key]
    compiler.run = run

def die_at(step):
    steps = iter(range(step, -1, -1))
    events = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.utime", "ctypes.dlopen")
    sys.addaudithook(
        lambda event, _: event in events and not next(steps) and os.kill(os.getpid(), 9)
    )
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / "above" / "cache"))
    monkeypatch.delenv("OPKILN_JIT", raising=False)
    return tmp_path / "above" / "cache"


def times(factor):
    return pt.op("f32[n]")(lambda x: x * factor)(X).tolist()


def is_cached(factor, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("OPKILN_JIT", "0")
        try:
            return times(factor) == (X * factor).tolist()
        except pt.BuildError:
            return False


def replace(entry, data):
    entry.unlink()
    entry.write_bytes(data)


def test_no_changed_entry_is_trusted(folder):
    times(2)
    (entry,) = folder.iterdir()
    key, data = entry.name.removesuffix(artifact.SUFFIX), entry.read_bytes()
    assert cache.fetch(key).data == data
    flips = (data[:n] + bytes([data[n] ^ 4]) + data[n + 1 :] for n in range(0, len(data), 31))
    for damaged in [*flips, *(data[:n] for n in range(0, len(data), 499)), data + b"\0"]:
        replace(entry, damaged)
        assert cache.fetch(key) is None


def test_a_big_file_is_verified_where_it_lies_and_outlives_its_path(folder, monkeypatch):
    monkeypatch.setattr(files, "_MAX_READ_BYTES", 0)
    assert times(8) == [8, 16, 24]
    (entry,) = folder.iterdir()
    data, library = entry.read_bytes(), loader.Library(str(entry))
    for damaged in (data[:-1] + b"?", data[:5000]):
        replace(entry, damaged)
        with pytest.raises(pt.ArtifactError, match="damaged"):
            pt.load(entry)
    assert library.data == data


def test_the_entry_of_another_op_is_rebuilt(folder):
    times(2)
    (first,) = folder.iterdir()
    times(3)
    (second,) = set(folder.iterdir()) - {first}
    replace(second, first.read_bytes())
    assert times(3) == [3, 6, 9]
    assert second.read_bytes() != first.read_bytes()


def test_a_pipe_in_place_of_an_entry_is_not_waited_for(folder):
    times(2)
    (entry,) = folder.iterdir()
    entry.unlink()
    os.mkfifo(entry)
    with pytest.raises(pt.ArtifactError, match="it is not a regular file"):
        pt.load(entry)
    assert times(2) == [2, 4, 6]
    assert entry.is_file()


def test_what_others_can_write_is_not_loaded(folder, monkeypatch):
    times(2)
    (entry,) = folder.iterdir()
    for path, modes in ((folder, (0o770, 0o707, 0o1777)), (entry, (0o664, 0o646))):
        before = path.stat().st_mode
        for mode in modes:
            path.chmod(mode)
            assert not is_cached(2, monkeypatch)
        path.chmod(before)
        assert is_cached(2, monkeypatch)
    entry.chmod(0o666)
    assert times(2) == [2, 4, 6]
    assert is_cached(2, monkeypatch)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_what_another_user_owns_is_not_loaded(folder, monkeypatch):
    times(2)
    for path in (folder, *folder.iterdir()):
        os.chown(path, 12345, -1)
        assert not is_cached(2, monkeypatch)
        os.chown(path, 0, -1)
        assert is_cached(2, monkeypatch)


def test_a_cache_that_others_could_swap_is_loaded_from_a_copy(folder, monkeypatch):
    """A loose umask makes such a folder above the cache, and must not loosen the entries."""
    before = os.umask(0)
    try:
        assert times(5) == [5, 10, 15]
    finally:
        os.umask(before)
    assert folder.parent.stat().st_mode & 0o777 == 0o777
    assert is_cached(5, monkeypatch)
    assert str(folder) not in Path("/proc/self/maps").read_text(errors="replace")


def test_sixteen_processes_race_for_one_key(folder):
    code = """
pt.op("f32[n]")(lambda x: x * 2).ir()
gate, opener = os.pipe()
def race():
    os.close(opener)
    os.read(gate, 1)
    assert double() == [2, 4, 6]
racers = [forked(race) for _ in range(16)]
os.close(opener)
print(list(map(status, racers)))
"""
    assert python(FORKING + code) == str([0] * 16)
    (entry,) = folder.iterdir()
    assert cache.fetch(entry.name.removesuffix(artifact.SUFFIX))


def test_entries_may_vanish_at_any_time():
    code = """
remember_builds()
double()
def use_and_clear():
    for _ in range(40):
        assert double() == [2, 4, 6]
        cache.prune(0)
print(list(map(status, [forked(use_and_clear) for _ in range(4)])))
"""
    assert python(FORKING + code) == str([0] * 4)


def test_a_first_call_may_be_killed_at_any_step():
    code = """
remember_builds()
double()
((entry, _),) = cache.entries()
whole, left = entry.read_bytes(), set()
for step in range(1000):
    cache.prune(0)
    if not status(forked(lambda: (die_at(step), double()))):
        break
    left.add(entry.exists())
    assert [path.read_bytes() for path, _ in cache.entries()] in ([], [whole])
    assert double() == [2, 4, 6]
print(sorted(left), step < 999)
"""
    assert python(FORKING + code) == "[False, True] True"


def test_a_killed_build_never_leaves_a_header_beside_another_library(tmp_path):
    code = """
from pathlib import Path
from opkiln.aot.building.outputs import write_outputs
from opkiln.aot.building.sources import ops_in
from opkiln.aot.building.targets import this_cpu
old, new = (ops_in("ops", {"f": pt.op(f"f32[{n}]")(lambda x: x + 1)}) for n in (3, 4))
out, seen = Path(sys.argv[1]), set()
def build(source):
    write_outputs(source, out, "ops", this_cpu(), header=True)
def state():
    return [p.read_bytes() if p.exists() else None for p in (out / "ops.h", out / "ops.opkiln.so")]
names = {None: "none"}
for name, source in (("old", old), ("new", new)):
    build(source)
    names |= dict.fromkeys(state(), name)
for step in range(1000):
    build(old)
    killed = status(forked(lambda: (die_at(step), build(new))))
    seen.add("+".join(names[data] for data in state()))
    assert dir(pt.load(out)) == ["f"]
    if not killed:
        break
print(*sorted(seen))
"""
    assert python(FORKING + code, tmp_path / "out") == "new+new none+new none+old old+old"


@pytest.fixture
def fill_disk(monkeypatch):
    """From the call on, this process can write only so many bytes to each file."""

    def fill(room):
        def write(path, data, real=files.write):
            real(path, data[:room])
            if len(data) > room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(files, "write", write)

    return fill


def test_a_full_cache_stops_no_op_and_keeps_nothing(folder, fill_disk):
    fill_disk(1000)
    assert times(6) == [6, 12, 18]
    assert not list(folder.iterdir())


def test_with_no_room_anywhere_code_is_loaded_from_memory(tmp_path, folder, monkeypatch):
    times(7)
    folder.parent.chmod(0o777)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    monkeypatch.setattr(loader, "_copies", {})
    assert is_cached(7, monkeypatch)
    assert "memfd:opkiln" in Path("/proc/self/maps").read_text(errors="replace")


def test_a_build_on_a_full_disk_changes_nothing(tmp_path, fill_disk, capsys):
    def build(signature):
        source = write_module(tmp_path / "ops.py", f"f = pt.op({signature!r})(lambda x: x + 1)")
        return main(["build", str(source), "--header", "-o", str(tmp_path / "out")])

    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    assert build("f32[3]") == 0
    before = contents()
    fill_disk(len(before["ops.h"]))
    assert build("f32[4]") == 1
    assert f"No space left on device: '{tmp_path}/out/ops.opkiln.so'" in capsys.readouterr().err
    assert contents() == before
