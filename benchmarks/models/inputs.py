"""The models that export.py writes, and seeded inputs for each."""

from __future__ import annotations

import numpy as np

DOWNLOADED = {"minilm": "onnx/model.onnx", "minilm-quantised": "onnx/model_quantized.onnx"}
EXPORTED = ("resnet18", "resnet50", "mobilenet", "unet", "vit", "whisper", "distilgpt2")
GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 6, 12, 64
#: The norm of the difference, over that of ONNX Runtime's output. One rounding that falls the other
#: way moves a quantised value by a whole step, so ONNX Runtime differs as much from itself.
TOLERANCE, QUANTISED_TOLERANCE = 1e-4, 0.15


def inputs(model: str, batch: int = 1, tokens: int | None = None) -> dict[str, np.ndarray]:
    """By name, in the graph's order. `model` is a file's stem."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal((batch, *shape), np.float32)

    def ids(usual: int) -> np.ndarray:
        return rng.integers(1000, 30000, (batch, tokens or usual))

    match model.partition("-")[0]:
        case "minilm":
            words = ids(128)
            mask, types = np.ones_like(words), np.zeros_like(words)
            return {"input_ids": words, "attention_mask": mask, "token_type_ids": types}
        case "whisper":
            return {"input_features": normal(80, 3000), "decoder_input_ids": ids(16)}
        case "distilgpt2":
            return {"input_ids": ids(1)} | {
                f"past_key_values.{layer}.{part}": normal(GPT2_HEADS, 127, GPT2_HEAD_SIZE)
                for layer in range(GPT2_LAYERS)
                for part in ("key", "value")
            }
        case "unet":
            return {"pixel_values": normal(3, 128, 128)}
        case _:
            return {"pixel_values": normal(3, 224, 224)}
