"""Draw opkiln's lead on each workload, and print the table of docs/performance.md.

python compare.py --json times.json
python chart.py times.json ../docs/performance.svg
"""

from __future__ import annotations

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from compare import lead

NAMES = {
    "numpy": "NumPy",
    "numba": "Numba",
    "torch": "PyTorch",
    "inductor": "torch.compile",
    "jax": "JAX",
    "opkiln": "opkiln",
}
Groups = dict[str, dict[str, dict[str, float]]]


def print_table(groups: Groups) -> None:
    print(f"| workload | {' | '.join(NAMES.values())} | lead |\n|---|{'--:|' * (len(NAMES) + 1)}")
    for group, rows in groups.items():
        for name, times in rows.items():
            micros = [times.get(engine, 0) * 1e6 for engine in NAMES]
            cells = (f"{x:,.{0 if x >= 50 else 2}f}" if x else "" for x in micros)
            print(f"| `{name}` | {' | '.join(cells)} | {lead(times):.2f} |")
        mean = statistics.geometric_mean(map(lead, rows.values()))
        print(f"| **{group}**, geometric mean |{' |' * len(NAMES)} **{mean:.2f}** |")


def draw(groups: Groups, path: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "opkiln", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7.5, 6.5), layout="constrained")
    for group, rows in groups.items():
        leads = [lead(times) for times in rows.values()]
        peers = (min(times.keys() - {"opkiln"}, key=times.__getitem__) for times in rows.values())
        bars = axes.barh(list(rows), [x - 1 for x in leads], left=1, label=group)
        axes.bar_label(bars, [f" {x:.2f} {NAMES[p]} " for x, p in zip(leads, peers, strict=True)])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], map(str, ticks))
    axes.set_xlabel("times faster than the fastest peer, which is named")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())
    print_table(measured)
    draw(measured, sys.argv[2])
