"""Compares random programs among NumPy, the IR interpreter, eager use and compiled code.

    python tests/fuzz.py --count 1000 [--first SEED] [--engines eager,v3,cuda] [--jobs N]

A batch of programs is one artifact with every CPU level, run in a child process, so a crash or a
hang is one more failure. Each failure is printed as a short script, which runs with `tests` on
PYTHONPATH.
"""

import argparse
import ctypes
import faulthandler
import gc
import os
import random
import signal
import sys
import tempfile
import traceback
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
from shrink import shrunk

import opkiln.pytensor as pt
from opkiln.aot import compiler, worker
from opkiln.ir.expr import symbols_of
from opkiln.ir.interpreter import interpret
from opkiln.pytensor.shards import TENSORS

ENGINES = ["interpreter", "eager", *CPU_ENGINES, "cuda", "cuda-eager"]
_BATCH = 40
_M_PERTURB = -6


@stream_small_results()
def check(chains, engines):
    """Raise unless each engine agrees with NumPy on each chain, in each of its worlds."""
    ops = [pt.op(chain.signature())(chain.function(pt)) for chain in chains]
    funcs = [outcome(op.__opkiln_ir__, f"chain{n}") for n, op in enumerate(ops)]
    ways = _prepared(engines, chains, funcs)
    # Fresh results and temporaries hold poison. Not before now, as it slows LLVM.
    ctypes.CDLL(None).mallopt(_M_PERTURB, 0x5A)
    for n, chain in enumerate(chains):
        for world in chain.worlds:
            wanted, rng = chain.expected(world), random.Random(world.seed)
            arguments = [_placed(x, rng) for x in chain.inputs(world).values()]
            if isinstance(funcs[n], Exception):
                # A trace can refuse a later line before an earlier one has failed at run time.
                assert isinstance(wanted, Exception), f"the trace raised {funcs[n]!r}"
                continue
            # Freed memory may hold right answers. So results are kept, and for the sake of
            # temporaries, each engine has its turn to go first.
            got, with_out = {}, rng.random() < 0.7
            for engine in rng.sample(engines, len(engines)):
                poisoned = with_out and engine in CPU_ENGINES
                options = _poisoned_outputs(wanted, funcs[n]) if poisoned else {}
                got[engine] = outcome(ways[engine][n], *arguments, **options)
                _compare(got[engine], wanted, chain.results, f"{engine} in {world}")


def _prepared(engines, chains, funcs):
    """For each engine, a function of ndarrays for each chain whose trace has not raised."""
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
        return [mode.prepare(x.function(mode.xp), signature=x.signature()) for x in chains]

    return {engine: way(engine) for engine in engines}


def _placed(x, rng):
    """Beside a guard page, and now and then with gaps between its rows, transposed or reversed."""
    if not isinstance(x, np.ndarray):
        return x
    at_end, layout = rng.random() < 0.7, rng.random()
    if x.ndim > 1 and layout < 0.2:
        return guarded(np.concat([x[..., :1], x], -1), at_end)[..., 1:]
    if x.ndim and layout < 0.3:
        return guarded(x[::-1], at_end)[::-1]
    return guarded(x.T, at_end).T if layout < 0.35 else guarded(x, at_end)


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


def failure(chains, engines):
    """What `check` says in a child process, or how that dies; and "" if all is well."""
    with tempfile.TemporaryFile("w+") as report:
        if not (child := os.fork()):
            gc.disable()
            os.dup2(report.fileno(), 2)
            faulthandler.enable(2)
            _limit_time(60 + 10 * len(chains))
            try:
                check(chains, engines)
                os._exit(0)
            except BaseException as error:
                os.write(2, "".join(traceback.format_exception(error, limit=-4)).encode())
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        report.seek(0)
        return f"{report.read()[-3000:]}(exit status {status})" if status else ""


def _limit_time(seconds):
    """Of CPU time, so that a busy machine is no failure. A deadlock is given much longer."""
    faulthandler.register(signal.SIGPROF, 2, chain=True)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    faulthandler.dump_traceback_later(10 * seconds, file=2, exit=True)


def script(chain, engines):
    """A short script that fails as `chain` does."""
    engine = next((engine for engine in engines if failure([chain], [engine])), engines[-1])

    def fails(smaller):
        """Not by a new mistake in the program, which the two sides may refuse differently."""
        try:
            return _errors(smaller) <= errors and failure([smaller], [engine])
        except Unfit:
            return False

    errors = _errors(chain)
    small = shrunk(chain, fails)
    lines = "".join(f"\n    {line!r}," for line in small.lines)
    said = "".join(f"# {line}\n" for line in failure([small], [engine]).splitlines())
    return (
        f"from chains import Chain, World\nfrom fuzz import check\n\nlines = [{lines}\n]\n"
        f"chain = Chain({small.types}, lines, {small.results}, {small.worlds})\n"
        f"check([chain], [{engine!r}])\n{said}"
    )


def _errors(chain):
    return {type(x) for x in map(chain.expected, chain.worlds) if isinstance(x, Exception)}


def chains_of(seed):
    """The program with symbolic sizes, and for one seed in seven also with those of one world."""
    chain = random_chain(seed)
    return [chain] if seed % 7 else [chain, chain.static(chain.worlds[seed % len(chain.worlds)])]


def compile_here():
    """The children are the compiler's subprocesses, and they start with it loaded."""
    compiler.run = lambda what, job, *arguments: worker._JOBS[job](*arguments)
    sys.setrecursionlimit(10_000)


def reports(seeds, engines):
    """One for each of these programs that fails."""
    batch = [(seed, chain) for seed in seeds for chain in chains_of(seed)]
    if not (said := failure([chain for _, chain in batch], engines)):
        return []
    culprits = {seed: chain for seed, chain in batch if failure([chain], engines)}
    found = [f"# FAILED seed {seed}\n{script(chain, engines)}" for seed, chain in culprits.items()]
    return found or [f"# FAILED seeds {[*seeds]}, but only together\n{said}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many programs to run")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--engines", default=",".join(ENGINES[:-2]), help=f"from {ENGINES}")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    engines = options.engines.split(",")
    if unknown := {*engines} - {*ENGINES}:
        parser.error(f"this machine has no engine {min(unknown)}")
    compile_here()
    seeds, failed = range(options.first, options.first + options.count), 0
    batches = [seeds[n : n + _BATCH] for n in range(0, len(seeds), _BATCH)]
    with ProcessPoolExecutor(min(options.jobs, len(batches)), get_context("fork")) as pool:
        outcomes = pool.map(partial(reports, engines=engines), batches)
        for batch, found in zip(batches, outcomes, strict=True):
            failed += len(found)
            progress = f"# Seeds {seeds[0]} to {batch[-1]} on {options.engines}: {failed} failed"
            print(*found, progress, sep="\n", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
