"""Compares random programs among NumPy, the IR interpreter, eager use and compiled code.

    python tests/support/fuzz.py --count 1000 [--first SEED] [--families chains,routines]
                         [--engines eager,v3,cuda] [--jobs N] [--attempts N]

Chains are pure expressions that reach for the compiler's schedules. Routines are statements as
people write them, with aliases, writes, scalars and rounding. Control is ordinary Python, with
loops, branches, helpers and lists. Hazards are the same with wild indices, false promises and
arguments that overlap. Gradients are those of chains and of control, against finite differences.

A program is traced once, for one artifact with every CPU level. It runs in a child process, so a
crash or a hang is one more failure. Each failure is printed as a short script, which runs with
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
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import emulator
import numpy as np
from chains import random_chain
from control.drafts import random_control, random_hazard
from control_flow import interpreting
from cpu_levels import CPU_ENGINES, at_level, compiled, in_this_process, stream_small_results
from differentiated import random_gradient
from exact import Unfit
from guarded import guarded
from modes import CUDA_MODES, EAGER
from routines import random_routine
from shrink import shrunk

import opkiln.pytensor as pt
from opkiln.aot import settings
from opkiln.aot.building import compiler
from opkiln.ir.expr import symbols_of
from opkiln.pytensor.eager.shards import TENSORS

ENGINES = ["interpreter", "eager", *CPU_ENGINES, "cuda", "cuda-eager"]
FAMILIES = {
    "chains": random_chain,
    "routines": random_routine,
    "control": random_control,
    "hazards": random_hazard,
    "gradients": random_gradient,
}
_BATCH, _ATTEMPTS = 40, 150
_M_PERTURB = -6


@stream_small_results()
def check(programs, engines):
    """Raise unless each engine agrees with NumPy on each program, in each of its worlds.

    Counts the calls, and the programs that made any, by how they ended.
    """
    funcs = [_traced(program, f"program{n}") for n, program in enumerate(programs)]
    with programs[0].compiling():
        ways, tally = _prepared(engines, programs, funcs), Counter()
    # Fresh results and temporaries hold poison. Not before now, as it slows LLVM.
    _poison(0x5A)
    for n, program in enumerate(programs):
        own = {engine: ways[engine].get(n) for engine in engines}
        endings = [x for world in program.worlds for x in _calls(program, world, funcs[n], own)]
        tally.update(f"calls {ending}" for ending in endings)
        tally.update(f"programs {ending}" for ending in {*endings})
    _poison(0)
    return tally


def _traced(program, name):
    """Its IR, or the exception that tracing raises."""
    try:
        return pt.op(program.signature())(program.function(pt)).__opkiln_ir__(name)[0]
    except program.errors as error:
        return error


def _calls(program, world, func, ways):
    """Calls each engine, and yields how that ended."""
    wanted, call, rng = program.expected(world), program.caller(world), random.Random(world.seed)
    engines = [engine for engine in ways if program.suits(engine, world)]
    # Freed memory may hold right answers. So results are kept, and for the sake of temporaries,
    # each engine has its turn to go first.
    got, with_out, refused = {}, rng.random() < 0.7, isinstance(func, Exception)
    for engine in rng.sample(engines, len(engines)):
        if refused and not engine.endswith("eager"):
            got[engine] = func
            if isinstance(wanted, Exception):
                # A trace can refuse a later line before an earlier one fails at run time.
                yield "failed to trace, where the plain function raises too"
                continue
        else:
            poisoned = with_out and engine in CPU_ENGINES
            options = _poisoned_outputs(wanted, func) if poisoned else {}
            got[engine] = call(ways[engine], **options)
        try:
            program.compare(got[engine], wanted, f"{engine} in {world}")
            yield "raised alike" if isinstance(wanted, Exception) else "agreed"
        except AssertionError:
            if not (excuse := program.excuse(engine, world, got[engine])):
                raise
            yield f"excused: {excuse}"


def _prepared(engines, programs, funcs):
    """For each engine, a function of ndarrays for each program whose trace has not raised."""
    traced = {n: func for n, func in enumerate(funcs) if not isinstance(func, Exception)}
    levels = [engine for engine in engines if engine in CPU_ENGINES]
    library = levels and traced and compiled(list(traced.values()), levels)

    def way(engine):
        if engine == "interpreter":
            return {n: interpreting(func) for n, func in traced.items()}
        if engine in levels:
            return {n: at_level(engine)(library.op(f.name, TENSORS)) for n, f in traced.items()}
        mode = {"eager": EAGER, "cuda-eager": CUDA_MODES[0], "cuda": CUDA_MODES[2]}[engine]
        if mode.device == "cuda":
            first = programs[0]
            emulator.configure(backwards=first.runs_backwards, global_races=not first.may_race)
        if mode.compiled:
            return {n: _on_gpu(mode, programs[n], func) for n, func in traced.items()}
        return dict(enumerate(mode.prepare(x.function(mode.xp)) for x in programs))

    return {engine: way(engine) for engine in engines}


def _on_gpu(mode, program, func):
    """The arguments that it writes are copied back."""
    op = pt.op(program.signature())(program.function(mode.xp))

    def call(*arguments):
        there = list(map(mode.put, arguments))
        results = mode.get(op(*there))
        for name, x, copy in zip(func.arguments, arguments, there, strict=True):
            if name in func.written:
                x[...] = mode.get(copy)
        return results

    return call


def _poisoned_outputs(wanted, func):
    """`out=`, beside guard pages, unless a result's size may depend on the data."""
    known = symbols_of(*(size for x in func.arguments.values() for size in x.type.shape))
    found = symbols_of(*(size for x in func.returned for size in x.type.shape))
    if isinstance(wanted, Exception) or not {*found} <= {*known}:
        return {}
    results = map(np.asarray, wanted[: len(func.returned)])
    poison = (np.full(x.nbytes, 0xA5, np.uint8).view(x.dtype).reshape(x.shape) for x in results)
    return {"out": tuple(guarded(x, writable=True) for x in poison)}


def failures(groups, engines, tally):
    """Yields each group of programs that fails `check`, with what that says or how it dies.

    A child process takes the groups in turn, and after a failure a new one goes on.
    """
    while groups:
        passed, said = _in_child(groups, engines)
        for counts in passed:
            tally.update(counts)
        if said:
            yield groups[len(passed)], said
        groups = groups[len(passed) + 1 :]


def failure(programs, engines):
    """What is said of one group, and "" if all is well."""
    return _in_child([programs], engines)[1]


def _in_child(groups, engines):
    """The counts of each group before the first that fails, and what is said of that one."""
    if not hasattr(os, "fork"):
        return _in_this_process(groups, engines)
    with tempfile.TemporaryFile("w+") as report, tempfile.TemporaryFile("w+") as counts:
        if not (child := os.fork()):
            gc.disable()
            warnings.simplefilter("ignore", RuntimeWarning)
            os.dup2(report.fileno(), 2)
            faulthandler.enable(2)
            try:
                for programs in groups:
                    _limit_time(20 + 10 * len(programs))
                    print(json.dumps(check(programs, engines)), file=counts, flush=True)
                os._exit(0)
            except BaseException as error:
                os.write(2, "".join(traceback.format_exception(error, limit=-4)).encode())
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        report.seek(0)
        counts.seek(0)
        # The stack of a signal starts with its innermost frame.
        text = report.read(1500) if status < 0 else report.read()[-3000:]
        said = f"{text}(exit status {status})" if status else ""
        return [*map(json.loads, counts)], said


def _poison(byte):
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(_M_PERTURB, byte)


def _in_this_process(groups, engines):
    """As `_in_child`, but a crash ends the run."""
    passed = []
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        try:
            for programs in groups:
                passed.append(check(programs, engines))
        except Exception as error:
            return passed, "".join(traceback.format_exception(error, limit=-4))
    return passed, ""


def _limit_time(seconds):
    """Of CPU time, so that a busy machine is no failure. A deadlock is given much longer."""
    faulthandler.register(signal.SIGPROF, 2, chain=True)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    faulthandler.dump_traceback_later(10 * seconds, file=2, exit=True)


def script(program, engines, attempts=_ATTEMPTS):
    """A short script that fails as `program` does."""
    engine = next((engine for engine in engines if failure([program], [engine])), engines[-1])

    def fails(smaller):
        """Not by a new mistake in the program, which the two sides may refuse differently."""
        try:
            return _errors(smaller) <= errors and failure([smaller], [engine])
        except Unfit:
            return False

    errors = _errors(program)
    small = shrunk(program, fails, attempts)
    return _as_script(small, [engine], failure([small], [engine]))


def _as_script(program, engines, said):
    lines = "".join(f"\n    {line!r}," for line in program.lines)
    said, family = "".join(f"# {line}\n" for line in said.splitlines()), type(program)
    fields = f"{program.types}, lines, {program.results}, {program.worlds}"
    return (
        f"from {family.__module__} import {family.__name__}\n"
        f"from fuzz import check\nfrom programs import World\n\nlines = [{lines}\n]\n"
        f"program = {family.__name__}({fields})\n"
        f"check([program], {engines})\n{said}"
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
    compiler.run = in_this_process
    sys.setrecursionlimit(10_000)


def reports(family, seeds, engines, attempts):
    """One for each of these programs that fails, and the counts of those that do not."""
    batch = [(seed, program) for seed in seeds for program in variants(family, seed)]
    programs, seed_of = [x for _, x in batch], {id(x): seed for seed, x in batch}
    tally, together = Counter(), []
    if programs[0].shares_artifacts and not (together := [*failures([programs], engines, tally)]):
        return [], tally
    found = [
        f"# FAILED seed {seed_of[id(x)]}\n"
        + (script(x, engines, attempts) if attempts else _as_script(x, engines, said))
        for (x,), said in failures([[x] for x in programs], engines, tally)
    ]
    mystery = [f"# FAILED seeds {[*seeds]}, but only together\n{said}" for _, said in together]
    return found or mystery, tally


def _pool(jobs):
    if hasattr(os, "fork"):
        return ProcessPoolExecutor(jobs, get_context("fork"))
    return ThreadPoolExecutor(1)


def fuzz(family, seeds, engines, jobs, attempts):
    """Prints the failures and the excuses, and gives the number of failures."""
    batches = [seeds[n : n + _BATCH] for n in range(0, len(seeds), _BATCH)]
    failed, tally = 0, Counter()
    with _pool(min(jobs, len(batches))) as pool:
        outcomes = pool.map(partial(reports, family, engines=engines, attempts=attempts), batches)
        for batch, (found, counts) in zip(batches, outcomes, strict=True):
            failed, tally = failed + len(found), tally + counts
            done = f"{family.title()} {seeds[0]} to {batch[-1]} on {','.join(engines)}"
            print(*found, f"# {done}: {failed} failed", sep="\n", flush=True)
    for ending in sorted({key.partition(" ")[2] for key in tally}):
        calls, programs = (tally[f"{what} {ending}"] for what in ("calls", "programs"))
        print(f"# {calls} calls of {programs} programs {ending}")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many of each family to run")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--families", default=",".join(FAMILIES), help="by default, %(default)s")
    parser.add_argument("--engines", default=",".join(ENGINES[:-2]), help=f"from {ENGINES}")
    parser.add_argument("--jobs", type=int, default=settings.usable_cores())
    parser.add_argument("--attempts", type=int, default=_ATTEMPTS, help="to shrink each failure")
    options = parser.parse_args()
    engines, families = options.engines.split(","), options.families.split(",")
    if unknown := {*engines} - {*ENGINES}:
        parser.error(f"this machine has no engine {min(unknown)}")
    if unknown := {*families} - {*FAMILIES}:
        parser.error(f"there is no family {min(unknown)}")
    compile_here()
    seeds = range(options.first, options.first + options.count)
    failed = [fuzz(x, seeds, engines, options.jobs, options.attempts) for x in families]
    return int(any(failed))


if __name__ == "__main__":
    sys.exit(main())
