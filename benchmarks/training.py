"""Times the layers of `examples/training`, forward and backward, beside PyTorch's.

    python benchmarks/training.py [--rows N] [--engines opkiln,eager,compile] [--seconds S]

Each engine has a process of its own, as the idle threads of one would slow the next.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/training"))

ENGINES = ("opkiln", "eager", "compile")
#: For each token, the widths of a small Llama.
WIDTHS = {"rms_norm": 2048, "swiglu": 5632, "cross_entropy": 32000}


def arguments(name, rows):
    import torch

    def normal(*shape):
        return torch.randn(*shape, requires_grad=True)

    torch.manual_seed(0)
    x, width = normal(rows, WIDTHS[name]), WIDTHS[name]
    if name == "cross_entropy":
        return x, torch.randint(width, (rows,))
    return x, normal(width) if name == "rms_norm" else normal(rows, width)


def layer(engine, name):
    import layers
    import torch
    from train import PLAIN

    import opkiln.pytensor as pt

    if engine == "opkiln":
        return pt.to_torch(getattr(layers, name))
    return getattr(PLAIN, name) if engine == "eager" else torch.compile(getattr(PLAIN, name))


def kept_bytes(function, given):
    """Of the memory that autograd holds between the passes: all, and what is not an argument."""
    import torch

    held = {}

    def pack(x):
        held[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        function(*given)
    arguments = {x.data_ptr() for x in given}
    return sum(held.values()), sum(size for at, size in held.items() if at not in arguments)


def measure(engine, name, rows, seconds):
    """The median seconds of both passes, and the bytes that are kept."""
    import torch

    function, given = layer(engine, name), arguments(name, rows)
    inputs = [x for x in given if x.requires_grad]
    cotangent, times = torch.randn_like(function(*given)), []

    def step(function):
        return torch.autograd.grad(function(*given), inputs, cotangent)

    for pair in zip(step(function), step(layer("eager", name)), strict=True):
        torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-5 * float(pair[1].abs().max()))
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        step(function)
        times.append(time.perf_counter() - start)
    return statistics.median(times), *kept_bytes(function, given)


def call_seconds():
    """Of a wrapped op on 16 elements, with no gradients."""
    import torch

    function, x, weight = layer("opkiln", "rms_norm"), torch.ones(1, 16), torch.ones(16)
    function(x, weight)
    return min(timeit.repeat(lambda: function(x, weight), number=5000, repeat=9)) / 5000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2048, help="how many tokens")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--seconds", type=float, default=2, help="to time each layer for")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if engine := options.child:
        found = {name: measure(engine, name, options.rows, options.seconds) for name in WIDTHS}
        print(json.dumps(found | ({"call": call_seconds()} if engine == "opkiln" else {})))
        return
    command = [sys.executable, *sys.argv, "--child"]
    found = {
        x: json.loads(subprocess.check_output([*command, x])) for x in options.engines.split(",")
    }
    print(f"{'':24}{'ms':>9}{'kept, MB':>10}{'beyond the arguments':>22}")
    for name, engine in itertools.product(WIDTHS, found):
        seconds, kept, further = found[engine][name]
        print(f"{name:15}{engine:9}{seconds * 1e3:9.2f}{kept / 1e6:10.2f}{further / 1e6:22.2f}")
    if ours := found.pop("opkiln", None):
        print(f"A call on 16 elements, with no gradients: {ours['call'] * 1e6:.1f} us")
    if ours and found:
        leads = [min(x[name][0] for x in found.values()) / ours[name][0] for name in WIDTHS]
        listed = ", ".join(f"{x:.2f}" for x in leads)
        print(f"Leads: {listed}; geometric mean {statistics.geometric_mean(leads):.2f}")


if __name__ == "__main__":
    main()
