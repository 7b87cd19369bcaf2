"""Import each model, and compare its outputs with ONNX Runtime's at two batch sizes.

    python check.py FILE ...

The files are those that export.py writes.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from inputs import QUANTISED_TOLERANCE, TOLERANCE, inputs

import opkiln.pytensor as pt


def difference(path: Path) -> float:
    model = pt.from_onnx(path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    found = []
    for batch, tokens in (1, None), (3, 5):
        given = inputs(path.stem, batch, tokens)
        ours = model(**given)
        ours = ours if isinstance(ours, tuple) else (ours,)
        for x, y in zip(ours, session.run(None, given), strict=True):
            assert (x.dtype, x.shape) == (y.dtype, y.shape), f"{path}: {x.shape} and {y.shape}"
            found.append(np.linalg.norm(x - y) / np.linalg.norm(y))
    return float(np.max(found))


def main(paths: list[Path]) -> None:
    for path in paths:
        print(f"{path.name:32}{(found := difference(path)):9.1e}", flush=True)
        if not found <= (QUANTISED_TOLERANCE if "quantised" in path.stem else TOLERANCE):
            raise SystemExit(f"{path.name} differs from ONNX Runtime")


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])])
