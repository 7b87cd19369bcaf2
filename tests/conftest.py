"""Keeps the tests out of the user's cache, and provides the `mode` fixture."""

import os
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("modes")


def pytest_configure(config):
    """Each run starts cold. xdist's workers inherit the folder through the environment."""
    if not hasattr(config, "workerinput"):
        folder = os.environ["OPKILN_CACHE_DIR"] = tempfile.mkdtemp(prefix="opkiln-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_generate_tests(metafunc):
    """`mode` is every way to run a function, and `compiled_mode` every way that traces it."""
    for name in {"mode", "compiled_mode"}.intersection(metafunc.fixturenames):
        from modes import MODES

        chosen = [mode for mode in MODES if mode.compiled or name == "mode"]
        metafunc.parametrize(name, chosen, ids=str)
