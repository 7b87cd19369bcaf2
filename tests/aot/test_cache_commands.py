"""The cache's size cap and commands, and the progress bar."""

import os
import sys
import threading

import pytest

from opkiln.aot.building import cache, progress
from opkiln.aot.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache with three entries of 0.4 MB, the oldest first, and a file of the user's."""
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path))
    for n in range(3):
        cache.store(str(n) * 40, bytes(400_000))
        os.utime(cache.entry(str(n) * 40), (n, n))
    (tmp_path / "mine.opkiln.so").touch()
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


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_a_progress_bar(terminal, monkeypatch, capsys):
    asked = threading.Event()
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: asked.set() or terminal)
    assert progress.in_parallel("ops", lambda n: asked.wait() and n, [1, 2, 3]) == [1, 2, 3]
    assert ("ops [" in capsys.readouterr().err) == terminal
