"""Compares random programs among NumPy, the IR interpreter, eager use and compiled code.

python tests/fuzz.py --count 1000 [--first SEED] [--wide] [--cuda] [--verbose]
"""

import argparse
import faulthandler
import os
import sys
import tempfile
import traceback

import emulator
import numpy as np
from chains import Program
from guarded import guarded
from modes import CUDA_MODES, EAGER, MODES, NUMPY, STATIC, SYMBOLIC, assert_same, outcome, reference

import opkiln.pytensor as pt
from opkiln.ir.interpreter import interpret


def compare(program, modes=(EAGER, STATIC, SYMBOLIC)):
    """Raise unless every way of running `program` agrees with NumPy, at each of its sizes."""
    function, signature = program.function(pt), program.signature()
    (func,) = pt.op(signature)(function).__opkiln_ir__("chain")
    anywhere = {m: m.prepare(function, signature=signature) for m in modes if m.symbolic}
    static = program.rng.randrange(len(program.inputs))
    for world, inputs in enumerate(program.inputs):
        wanted = reference(program.function(NUMPY), inputs)
        arguments = [_placed(x, program.rng) for x in inputs.values()]
        ways = {"interpreter": lambda *arguments: interpret(func, *arguments), **anywhere}
        for mode in modes:
            if not mode.compiled or (not mode.symbolic and world == static):
                ways[mode] = mode.prepare(program.function(mode.xp), *arguments)
        for name, way in ways.items():
            got = outcome(way, *arguments)
            # A trace can refuse a later line before an earlier one has failed at run time.
            if not all(isinstance(x, Exception) for x in (got, wanted)) or name not in (
                STATIC,
                CUDA_MODES[1],
            ):
                shown = [getattr(x, "shape", x) for x in arguments]
                assert_same(got, wanted, f"{name} on {shown}", zero_signs=False)


def _placed(x, rng):
    """Beside a guard page, and now and then with gaps between its rows or in reverse."""
    if not isinstance(x, np.ndarray):
        return x
    at_end, layout = rng.random() < 0.7, rng.random()
    if x.ndim > 1 and layout < 0.2:
        return guarded(np.concat([x[..., :1], x], -1), at_end)[..., 1:]
    return guarded(x[::-1], at_end)[::-1] if x.ndim and layout < 0.3 else guarded(x, at_end)


def use_wide_vectors():
    """Compile here, with the vectors and masks of x86-64-v4, which LLVM splits to fit this CPU."""
    from opkiln.aot import compiler, worker
    from opkiln.codegen.cpu.levels import LEVELS

    widest = LEVELS["x86-64-v4"]
    level = LEVELS["x86-64-v3"]
    LEVELS[level.name] = widest._replace(name=level.name, number=level.number)
    compiler.run = lambda what, job, *arguments: worker._JOBS[job](*arguments)
    sys.setrecursionlimit(10_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many programs to run")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--wide", action="store_true", help="use 512-bit vectors at x86-64-v3")
    parser.add_argument("--verbose", action="store_true", help="print each seed, to find a crash")
    parser.add_argument("--cuda", action="store_true", help="run on CUDA, under the emulator")
    options = parser.parse_args()
    faulthandler.enable()
    if options.wide:
        use_wide_vectors()
    if options.cuda:
        emulator.load()
    failures = 0
    for seed in range(options.first, options.first + options.count):
        if options.verbose:
            print(f"seed {seed}", flush=True)
        program = Program(seed)
        try:
            with tempfile.TemporaryDirectory() as os.environ["OPKILN_CACHE_DIR"]:
                compare(program, CUDA_MODES if options.cuda else MODES)
        except Exception as error:
            failures += 1
            if options.cuda:
                emulator.reset()
            print(f"FAILED seed {seed}: {program.signature()}\n{program.source()}")
            print(*traceback.format_exception(error, limit=-2), flush=True)
    print(f"{options.count - failures} of {options.count} programs agree")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
