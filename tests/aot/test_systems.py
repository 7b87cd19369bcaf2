"""The record of each system, against the code and the tools that must agree with it."""

import pytest

from opkiln.aot import settings
from opkiln.aot.building import linker, worker
from opkiln.aot.format.elf import Elf
from opkiln.aot.format.symbols import named_symbols
from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.llvm.libc import LIBC
from opkiln.codegen.runtime import pool
from opkiln.ir.errors import BuildError
from opkiln.ir.systems import SYSTEMS, X86_64_LINUX, ElfFormat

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
