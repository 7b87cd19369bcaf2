"""The cache's size cap and commands, and the progress bar."""

import io
import os
import threading
from contextlib import redirect_stderr

import pytest
from processes import write_module

from opkiln.aot.building import cache, progress
from opkiln.aot.cli import main
from opkiln.aot.format.artifact import SUFFIX


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache with three entries of 0.4 MB, the oldest first, and a file of the user's."""
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path))
    for n in range(3):
        cache.store(str(n) * 40, bytes(400_000))
        os.utime(cache.entry(str(n) * 40), (n, n))
    (tmp_path / f"mine{SUFFIX}").touch()
    return tmp_path


def kept(folder):
    return "".join(sorted(path.name[0] for path in folder.iterdir()))


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_MB", "1")
    cache.mark_used(cache.entry("0" * 40))
    cache.store("3" * 40, bytes(400_000))
    assert kept(folder) == "03m"


def test_info_prune_and_clear(folder, monkeypatch, capsys):
    monkeypatch.setenv("OPKILN_CACHE_MB", "1")
    (folder / ".writing-killed").mkdir()
    os.utime(folder / ".writing-killed", (0, 0))
    for action, left, said in (
        ("info", ".012m", "3 entries, 1.2 MB of 1"),
        ("prune", "12m", "removed 1 entries"),
        ("clear", "m", "0 entries, 0.0 MB"),
    ):
        assert (main(["cache", action]), kept(folder)) == (0, left)
        assert said in capsys.readouterr().out
    monkeypatch.setenv("OPKILN_CACHE_MB", "1G")
    assert main(["cache", "prune"]) == 1
    assert "OPKILN_CACHE_MB" in capsys.readouterr().err


@pytest.fixture
def terminal(monkeypatch):
    """Its `shows` waits for a text, and says whether that came."""

    class Terminal(io.StringIO):
        changed = threading.Condition()

        def isatty(self):
            return True

        def flush(self):
            with self.changed:
                self.changed.notify_all()

        def shows(self, text):
            with self.changed:
                return self.changed.wait_for(lambda: text in self.getvalue(), timeout=60)

    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    return Terminal()


def test_a_terminal_gets_a_progress_bar_that_is_then_erased(terminal):
    texts = ["ops [" + " " * 30 + "] 0/2, ", "ops [" + "#" * 15 + " " * 15 + "] 1/2, "]
    with redirect_stderr(terminal):
        assert progress.in_parallel("ops", terminal.shows, texts) == [True, True]
    assert terminal.getvalue().endswith(" s\r\x1b[K")


def test_a_lone_op_shows_the_compilers_stages(terminal, tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / "cache"))
    report, seen = progress.report, []
    monkeypatch.setattr(progress, "report", lambda x: report(x) or seen.append(terminal.shows(x)))
    source = write_module(tmp_path / "ops.py", 'f = pt.op("f32[]")(lambda x: x + 1)')
    with redirect_stderr(terminal):
        assert main(["build", str(source), "-o", str(tmp_path)]) == 0
    assert seen == [True] * 4
    for stage in "planning kernels", "generating machine code", "linking", "writing":
        assert f"ops ({stage}), " in terminal.getvalue()


def test_a_pipe_gets_no_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    assert progress.in_parallel("ops", abs, [1, -2, 3]) == [1, 2, 3]
    assert not capsys.readouterr().err
