"""Compares random programs among NumPy, the IR interpreter, eager use and compiled code.

    python tests/support/fuzz.py --count 1000 [--first SEED] [--families chains,routines]
                         [--engines eager,v3,cuda] [--jobs N]

Chains are pure expressions that reach for the compiler's schedules. Routines are statements as
people write them, with aliases, writes, scalars and rounding.

A batch of programs is one artifact with every CPU level, run in a child process, so a crash or a
hang is one more failure. Each failure is printed as a short script, which runs with
`tests/support` on PYTHONPATH.
"""

import argparse
import ctypes
import faulthandler
import gc
import json
import os
import random
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import emulator
import numpy as np
from chains import random_chain
from cpu_levels import CPU_ENGINES, at_level, compiled, stream_small_results
from exact import Unfit, is_rounded
from guarded import guarded
from modes import CUDA_MODES, EAGER, assert_same, outcome
from routines import random_routine
from shrink import shrunk

import opkiln.pytensor as pt
from opkiln.aot.building import compiler, worker
from opkiln.ir.expr import symbols_of
from opkiln.ir.interpreter import interpret
from opkiln.pytensor.eager.shards import TENSORS

ENGINES = ["interpreter", "eager", *CPU_ENGINES, "cuda", "cuda-eager"]
FAMILIES = {"chains": random_chain, "routines": random_routine}
_BATCH = 40
_M_PERTURB = -6


@stream_small_results()
def check(programs, engines):
    """Raise unless each engine agrees with NumPy on each program, in each of its worlds.

    Counts the calls, and for each excuse the calls and the programs that needed it.
    """
    ops = [pt.op(program.signature())(program.function(pt)) for program in programs]
    funcs = [outcome(op.__opkiln_ir__, f"program{n}") for n, op in enumerate(ops)]
    ways, tally = _prepared(engines, programs, funcs), Counter()
    # Fresh results and temporaries hold poison. Not before now, as it slows LLVM.
    ctypes.CDLL(None).mallopt(_M_PERTURB, 0x5A)
    for n, program in enumerate(programs):
        own = {engine: ways[engine].get(n) for engine in engines}
        excuses = [x for world in program.worlds for x in _calls(program, world, funcs[n], own)]
        tally.update(f"calls {excuse}" for excuse in excuses)
        tally.update(f"programs {excuse}" for excuse in {*excuses})
    return tally


def _calls(program, world, funcs, ways):
    """Calls each engine, and yields its excuse, or "" if it needs none."""
    wanted, rng = program.expected(world), random.Random(world.seed)
    arguments = program.arguments(world).values()
    # Freed memory may hold right answers. So results are kept, and for the sake of temporaries,
    # each engine has its turn to go first.
    got, with_out, refused = {}, rng.random() < 0.7, isinstance(funcs, Exception)
    for engine in rng.sample([*ways], len(ways)):
        if refused and not engine.endswith("eager"):
            got[engine] = funcs
            if isinstance(wanted, Exception):
                continue  # A trace can refuse a later line before an earlier one fails at run time.
        else:
            poisoned = with_out and engine in CPU_ENGINES
            options = _poisoned_outputs(wanted, funcs) if poisoned else {}
            got[engine] = outcome(ways[engine], *arguments, **options)
        try:
            _compare(got[engine], wanted, program.results, f"{engine} in {world}")
            yield ""
        except AssertionError:
            if not (excuse := program.excuse(engine, world, got[engine])):
                raise
            yield excuse


def _prepared(engines, programs, funcs):
    """For each engine, a function of ndarrays for each program whose trace has not raised."""
    traced = {n: found[0] for n, found in enumerate(funcs) if not isinstance(found, Exception)}
    levels = [engine for engine in engines if engine in CPU_ENGINES]
    library = levels and traced and compiled(list(traced.values()), levels)

    def way(engine):
        if engine == "interpreter":
            return {n: partial(interpret, func) for n, func in traced.items()}
        if engine in levels:
            return {n: at_level(engine)(library.op(f.name, TENSORS)) for n, f in traced.items()}
        mode = {"eager": EAGER, "cuda-eager": CUDA_MODES[0], "cuda": CUDA_MODES[2]}[engine]
        if mode.device == "cuda":
            emulator.load()
        prepared = (mode.prepare(x.function(mode.xp), signature=x.signature()) for x in programs)
        return dict(enumerate(prepared))

    return {engine: way(engine) for engine in engines}


def _poisoned_outputs(wanted, funcs):
    """`out=`, beside guard pages, unless a result's size may depend on the data."""
    if isinstance(wanted, Exception) or any(
        op.name in ("nonzero", "read") and op["symbol"] in symbols_of(*x.type.shape)
        for op in funcs[0].operations
        for x in funcs[0].results
    ):
        return {}
    poison = (np.full(x.nbytes, 0xA5, np.uint8).view(x.dtype).reshape(x.shape) for x in wanted)
    return {"out": tuple(guarded(x, writable=True) for x in poison)}


def _compare(got, wanted, names, what):
    if isinstance(got, Exception) or isinstance(wanted, Exception):
        return assert_same(got, wanted, what)
    for name, ours, theirs in zip(names, got, wanted, strict=True):
        if is_rounded(name):
            np.testing.assert_allclose(
                ours, theirs, 1e-4, 1e-4, True, f"{what}, {name}", strict=True
            )
        else:
            assert_same(ours, theirs, f"{what}, {name}", zero_signs=False)
    return None


def failure(programs, engines, tally=None):
    """What `check` says in a child process, or how that dies; and "" if all is well."""
    with tempfile.TemporaryFile("w+") as report, tempfile.TemporaryFile("w+") as counts:
        if not (child := os.fork()):
            gc.disable()
            warnings.simplefilter("ignore", RuntimeWarning)
            os.dup2(report.fileno(), 2)
            faulthandler.enable(2)
            _limit_time(60 + 10 * len(programs))
            try:
                print(json.dumps(check(programs, engines)), file=counts, flush=True)
                os._exit(0)
            except BaseException as error:
                os.write(2, "".join(traceback.format_exception(error, limit=-4)).encode())
                os._exit(1)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            report.seek(0)
            return f"{report.read()[-3000:]}(exit status {status})"
        if tally is not None:
            counts.seek(0)
            tally.update(json.load(counts))
        return ""


def _limit_time(seconds):
    """Of CPU time, so that a busy machine is no failure. A deadlock is given much longer."""
    faulthandler.register(signal.SIGPROF, 2, chain=True)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    faulthandler.dump_traceback_later(10 * seconds, file=2, exit=True)


def script(program, engines):
    """A short script that fails as `program` does."""
    engine = next((engine for engine in engines if failure([program], [engine])), engines[-1])

    def fails(smaller):
        """Not by a new mistake in the program, which the two sides may refuse differently."""
        try:
            return _errors(smaller) <= errors and failure([smaller], [engine])
        except Unfit:
            return False

    errors = _errors(program)
    small = shrunk(program, fails)
    lines = "".join(f"\n    {line!r}," for line in small.lines)
    said = "".join(f"# {line}\n" for line in failure([small], [engine]).splitlines())
    family = type(small)
    return (
        f"from {family.__module__} import {family.__name__}\n"
        f"from fuzz import check\nfrom programs import World\n\nlines = [{lines}\n]\n"
        f"program = {family.__name__}({small.types}, lines, {small.results}, {small.worlds})\n"
        f"check([program], [{engine!r}])\n{said}"
    )


def _errors(program):
    return {type(x) for x in map(program.expected, program.worlds) if isinstance(x, Exception)}


def variants(family, seed):
    """The program with symbolic sizes, and for one seed in seven also with those of one world."""
    program = FAMILIES[family](seed)
    return (
        [program]
        if seed % 7
        else [program, program.static(program.worlds[seed % len(program.worlds)])]
    )


def compile_here():
    """The children are the compiler's subprocesses, and they start with it loaded."""
    compiler.run = lambda what, job, *arguments: worker._JOBS[job](*arguments)
    sys.setrecursionlimit(10_000)


def reports(family, seeds, engines):
    """One for each of these programs that fails, and the counts of those that do not."""
    batch, tally = (
        [(seed, program) for seed in seeds for program in variants(family, seed)],
        Counter(),
    )
    if not (said := failure([program for _, program in batch], engines, tally)):
        return [], tally
    culprits = {seed: program for seed, program in batch if failure([program], engines, tally)}
    found = [
        f"# FAILED seed {seed}\n{script(program, engines)}" for seed, program in culprits.items()
    ]
    return found or [f"# FAILED seeds {[*seeds]}, but only together\n{said}"], tally


def fuzz(family, seeds, engines, jobs):
    """Prints the failures and the excuses, and gives the number of failures."""
    batches, failed, tally = (
        [seeds[n : n + _BATCH] for n in range(0, len(seeds), _BATCH)],
        0,
        Counter(),
    )
    with ProcessPoolExecutor(min(jobs, len(batches)), get_context("fork")) as pool:
        outcomes = pool.map(partial(reports, family, engines=engines), batches)
        for batch, (found, counts) in zip(batches, outcomes, strict=True):
            failed, tally = failed + len(found), tally + counts
            done = f"{family.title()} {seeds[0]} to {batch[-1]} on {','.join(engines)}"
            print(*found, f"# {done}: {failed} failed", sep="\n", flush=True)
    for excuse in sorted({key.partition(" ")[2] for key in tally}):
        calls, of = tally[f"calls {excuse}"], tally[f"programs {excuse}"]
        print(f"# {calls} calls of {of} programs", f"excused: {excuse}" if excuse else "agreed")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many of each family to run")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--families", default=",".join(FAMILIES), help="by default, %(default)s")
    parser.add_argument("--engines", default=",".join(ENGINES[:-2]), help=f"from {ENGINES}")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    engines, families = options.engines.split(","), options.families.split(",")
    if unknown := {*engines} - {*ENGINES}:
        parser.error(f"this machine has no engine {min(unknown)}")
    if unknown := {*families} - {*FAMILIES}:
        parser.error(f"there is no family {min(unknown)}")
    compile_here()
    seeds = range(options.first, options.first + options.count)
    return int(sum(fuzz(family, seeds, engines, options.jobs) for family in families) > 0)


if __name__ == "__main__":
    sys.exit(main())
