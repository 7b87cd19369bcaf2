"""The record of each system, against the code and the tools that must agree with it."""

import errno
import os
from pathlib import Path

import pytest
from processes import output
from shipped_ops import needs

from opkiln.aot import settings
from opkiln.aot.building import linker, targets, worker
from opkiln.aot.format.elf import Elf
from opkiln.aot.format.symbols import named_symbols
from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.llvm import Module
from opkiln.codegen.llvm.libc import LIBC
from opkiln.codegen.llvm.machine import object_code
from opkiln.codegen.runtime import pool
from opkiln.codegen.runtime.defaults import define_defaults
from opkiln.ir.errors import BuildError
from opkiln.ir.systems import SYSTEMS, X86_64_LINUX, ElfFormat, GrandCentralDispatch

ELF_SYSTEMS = [name for name, system in SYSTEMS.items() if isinstance(system.format, ElfFormat)]


def test_every_level_is_described():
    assert {name for x in SYSTEMS.values() for name in x.processor.levels} == set(LEVELS)


def test_the_copies_that_standalone_modules_embed():
    assert settings.MAX_THREADS == pool.MAX_THREADS
    numbers = {name: LEVELS[name].number for name in X86_64_LINUX.processor.levels}
    assert numbers == settings.LEVELS


@pytest.mark.parametrize("name", ELF_SYSTEMS)
def test_libc_places_only_functions_that_are_allowed(name):
    libc = SYSTEMS[name].format.libc
    assert {*libc.libraries, *libc.versions} <= set(LIBC)


@pytest.mark.parametrize("name", ELF_SYSTEMS)
def test_the_runtime_links_as_its_record_says(name):
    try:
        linker.find_linker(name)
    except BuildError as error:
        pytest.skip(str(error))
    format, file = SYSTEMS[name].format, Elf(worker.build_runtime(name))
    assert file.machine == format.machine
    imports = named_symbols(file, ".dynsym", ".dynstr")
    functions = [row.name for row in imports if row.name in LIBC]
    assert {SYSTEMS[name].threads.at_fork, "pthread_cond_wait"} <= set(functions)
    names = set(bytes(file.content(".dynstr")).decode().split("\0"))
    assert {x for x in names if ".so." in x} == set(map(format.libc.library_of, functions))
    assert {x for x in names if "GLIBC" in x} == set(map(format.libc.version_of, functions)) - {""}


def test_musl_is_not_taken_for_glibc(monkeypatch):
    def as_on_musl(name):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "confstr", as_on_musl)
    with pytest.raises(BuildError, match=r"with glibc.*this is \w+-linux-musl"):
        targets.host_system()


DISPATCHING = r"""
#include <sys/wait.h>
#include <unistd.h>
#include "opkiln.h"
void defaults(opkiln_context *);
static int dispatched, sum;
void dispatch_apply_f(size_t count, void *queue, void *job, void (*each)(void *, size_t)) {
    for (dispatched++; count--;) each(job, count);
}
static void task(void *data, int64_t number, int64_t count) { sum += number + count; }
int main(void) {
    opkiln_context context;
    defaults(&context);
    if (fork()) wait(NULL);
    context.parallel_for(&context, task, NULL, 4);
    printf("%d %d\n", dispatched, sum);
}
"""


@needs("cc")
def test_a_forked_child_keeps_away_from_apple_s_pool(tmp_path):
    """The code is that for macOS, but it runs here, with a stand-in for libdispatch."""
    module = Module(targets.host_system().but(threads=GrandCentralDispatch()))
    define_defaults(module, "defaults")
    (tmp_path / "pool.o").write_bytes(object_code(str(module)))
    (tmp_path / "main.c").write_text(DISPATCHING)
    output("cc", "-I", Path(settings.__file__).parent, "main.c", "pool.o", cwd=tmp_path)
    assert output(tmp_path / "a.out").splitlines() == ["0 22", "1 22"]
