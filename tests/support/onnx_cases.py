"""The node cases of the onnx package's backend suite. As a script, it runs them all.

A case passes, or is refused with NotImplementedError, or fails. An input is bound as a constant
only if the refusal asks for that.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

import opkiln.pytensor as pt
from opkiln.ir import dtypes
from opkiln.ir.interpreter import interpret

#: How many cases are compiled as one op.
BATCH = 25
#: No exact arithmetic gives these what they expect, so they are "inexact" if within this much. The
#: first expand to a formula that rounds their answers away, as it does in the package's own
#: evaluator. The others expect the rounding errors of one FFT, where the true value is 0.
INEXACT = {
    r"test_logsoftmax_small_log_probability_\w+-?\w+_expanded": 1e-4,
    "test_dft_inverse": 1e-6,
}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: list
    rtol: float
    atol: float

    @property
    def is_plain(self):
        """Whether it takes and gives only numeric tensors of our dtypes."""
        graph, arrays = self.model.graph, [*self.inputs.values(), *self.outputs]
        return all(x.type.HasField("tensor_type") for x in (*graph.input, *graph.output)) and all(
            x.dtype in dtypes.SUPPORTED or dtypes.is_bfloat16(x.dtype) for x in arrays
        )


@cache
def cases():
    from onnx.backend.test.loader import load_model_tests

    def value(x):
        if isinstance(x, onnx.TensorProto):
            return numpy_helper.to_array(x)
        return x if isinstance(x, list | None) else np.asarray(x)

    with warnings.catch_warnings(action="ignore"):
        loaded = load_model_tests(kind="node")
    found = {}
    for x in loaded:
        ((inputs, outputs),) = x.data_sets
        named = dict(zip((y.name for y in x.model.graph.input), map(value, inputs), strict=True))
        found[x.name] = Case(x.name, x.model, named, [*map(value, outputs)], x.rtol, x.atol)
    return found


def imported(case, symbolic=False):
    """The op, and its arguments."""
    model, bound = with_named_dims(case.model) if symbolic else case.model, {}
    while True:
        try:
            op = pt.from_onnx(model, constants=bound)
            return op, [x for name, x in case.inputs.items() if name not in bound]
        except NotImplementedError as error:
            asked = set(re.findall(r"'(\w+)': \.\.\.", str(error))) - {*bound}
            if not asked:
                raise
            bound |= {name: case.inputs[name] for name in asked}


def with_named_dims(model):
    """Each size above 1 of a float input of several axes is a symbol, named for its value."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    for type in (x.type.tensor_type for x in copy.graph.input):
        for dim in type.shape.dim if type.elem_type == 1 and type.shape.dim[1:] else ():
            if dim.dim_value > 1:
                dim.dim_param = f"n{dim.dim_value}"
    return copy


def interpreted(op, arguments):
    """By its last overload, which takes all that the model does."""
    return interpret(op.__opkiln_ir__("model")[-1], *arguments)


def compiled(calls):
    """The results of each of several ops on its arguments, from one compilation."""
    signature = ", ".join(op.signatures[0] for op, arguments in calls if arguments)

    def together(*given):
        rest = iter(given)
        return tuple(as_tuple(op(*[next(rest) for _ in arguments])) for op, arguments in calls)

    return pt.op(signature)(together)(*(x for _, arguments in calls for x in arguments))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def compare(case, results):
    for found, wanted in zip(results, case.outputs, strict=True):
        found = np.asarray(found)
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), "dtype or shape"
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found, wanted)
        else:  # The package's own runner allows as much for bf16.
            rtol = max(case.rtol, 2**-6) if dtypes.is_bfloat16(wanted.dtype) else case.rtol
            wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(found.astype(wide), wanted.astype(wide), rtol, case.atol)


def outcomes(names, engine, symbolic=False):
    """For each name: "passed" or "inexact", or else "refused" or "failed" with the reason."""
    found, calls = {}, {}
    for name in names:
        try:
            calls[name] = imported(cases()[name], symbolic)
        except NotImplementedError as error:
            found[name] = "refused", str(error).splitlines()[1].rpartition("': ")[2].strip()
        except Exception as error:
            found[name] = "failed", repr(error)
    return found | _checked(calls, engine)


def _checked(calls, engine):
    """A batch that raises is tried again in halves."""
    if not calls:
        return {}
    if len(calls) == 1 or engine == "compiled":
        try:
            results = _results([*calls.values()], engine)
            return {name: _outcome(name, x) for name, x in zip(calls, results, strict=True)}
        except Exception as error:
            if len(calls) == 1:
                return dict.fromkeys(calls, ("failed", repr(error)))
    items, half = [*calls.items()], len(calls) // 2
    return _checked(dict(items[:half]), engine) | _checked(dict(items[half:]), engine)


def _results(calls, engine):
    if engine == "compiled":
        return compiled(calls)
    ((op, arguments),) = calls
    return [as_tuple(op.__wrapped__(*arguments)) if engine == "eager" else interpreted(*calls[0])]


def _outcome(name, results):
    case = cases()[name]
    looser = [case._replace(atol=x) for pattern, x in INEXACT.items() if re.match(pattern, name)]
    for outcome, each in zip(["passed", "inexact"], [case, *looser], strict=False):
        try:
            compare(each, results)
            return outcome, ""
        except AssertionError as error:
            reason = " ".join(str(error).split())[:300]
    return "failed", reason


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the names that it matches")
    parser.add_argument(
        "--engine", choices=["compiled", "interpreter", "eager"], default="compiled"
    )
    parser.add_argument("--symbolic", action="store_true", help="give sizes names")
    parser.add_argument("--jobs", type=int, help="processes (default: one for each core)")
    options = parser.parse_args()
    names = [x.name for x in cases().values() if x.is_plain and re.search(options.pattern, x.name)]
    batches = [names[start : start + BATCH] for start in range(0, len(names), BATCH)]
    run, counts = partial(outcomes, engine=options.engine, symbolic=options.symbolic), Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        for batch in pool.map(run, batches):
            for name, (outcome, reason) in batch.items():
                counts[outcome] += 1
                if reason:
                    print(f"{outcome} {name}: {reason}", flush=True)
    print(f"of {len(names)} cases,", ", ".join(f"{n} {what}" for what, n in counts.items()))
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
