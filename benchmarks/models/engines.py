"""How each engine loads a model. As a script, it prints a line once it has a first result.

python engines.py ENGINE FILE
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from inputs import inputs

Model = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]


def built(path: Path) -> Path:
    return path.parent / "built" / path.stem


def with_opkiln(path: Path) -> Model:
    import opkiln.pytensor as pt

    op = getattr(pt.load(built(path)), path.stem.replace("-", "_"))
    return lambda given: y if isinstance(y := op(*given.values()), tuple) else [y]


def with_onnxruntime(path: Path) -> Model:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda given: session.run(None, given)


def with_openvino(path: Path) -> Model:
    sys.modules["openvino.tools.ovc"] = None  # Its converter would send telemetry at import.
    import openvino

    # It would take bf16 where the CPU has that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda given: request.infer(given, share_inputs=True, share_outputs=True)


ENGINES = {"opkiln": with_opkiln, "onnxruntime": with_onnxruntime, "openvino": with_openvino}

if __name__ == "__main__":
    engine, path = sys.argv[1], Path(sys.argv[2])
    print(ENGINES[engine](path)(inputs(path.stem))[0].shape, flush=True)
