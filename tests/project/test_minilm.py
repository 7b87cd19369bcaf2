"""The MiniLM example, shrunk and with random weights. `make minilm` checks the real model."""

import runpy

import numpy as np
from folders import ROOT
from scipy.special import erf, softmax

SOURCE = ROOT / "examples/minilm/minilm.py"
HEADS, HEAD_SIZE, WIDTH, HIDDEN = 3, 8, 24, 40
LAYER = "encoder.layer.0"
SHAPES = {
    "embeddings.word_embeddings": (100, WIDTH),
    "embeddings.position_embeddings": (64, WIDTH),
    "embeddings.token_type_embeddings": (2, WIDTH),
    "embeddings.LayerNorm": (WIDTH,),
    **{f"{LAYER}.attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")},
    f"{LAYER}.attention.output.dense": (WIDTH, WIDTH),
    f"{LAYER}.attention.output.LayerNorm": (WIDTH,),
    f"{LAYER}.intermediate.dense": (HIDDEN, WIDTH),
    f"{LAYER}.output.dense": (WIDTH, HIDDEN),
    f"{LAYER}.output.LayerNorm": (WIDTH,),
}


def reference(w, ids):
    """One sentence with no padding, in f64."""

    def linear(name, x):
        return x @ w[f"{LAYER}.{name}.weight"].T + w[f"{LAYER}.{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    tables = (w[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position", "token_type"))
    x = sum(t[i].astype("f8") for t, i in zip(tables, (ids, slice(len(ids)), 0), strict=True))
    x = norm("embeddings", x)
    parts = (np.hsplit(linear(f"attention.self.{p}", x), HEADS) for p in ("query", "key", "value"))
    heads = [softmax(q @ k.T / HEAD_SIZE**0.5, 1) @ v for q, k, v in zip(*parts, strict=True)]
    x = norm(f"{LAYER}.attention.output", x + linear("attention.output.dense", np.hstack(heads)))
    h = linear("intermediate.dense", x)
    x = norm(f"{LAYER}.output", x + linear("output.dense", h * (1 + erf(h / 2**0.5)) / 2)).mean(0)
    return x / np.linalg.norm(x)


def test_a_small_model_matches_numpy():
    rng = np.random.default_rng(0)
    weights = {f"{name}.weight": rng.standard_normal(x, "f4") / 2 for name, x in SHAPES.items()}
    weights |= {f"{name}.bias": rng.standard_normal(x[0], "f4") for name, x in SHAPES.items()}
    embed = runpy.run_path(SOURCE)["embed"]
    model = embed.__wrapped__.__globals__
    model.update(weights=lambda: weights, LAYERS=1, HEADS=HEADS, HEAD_SIZE=HEAD_SIZE)
    for lengths in ([5], [50, 1, 33]):
        ids = rng.integers(0, 100, (len(lengths), max(lengths)))
        mask = np.int64(np.arange(max(lengths)) < np.c_[lengths])
        expected = [reference(weights, row[:n]) for row, n in zip(ids, lengths, strict=True)]
        np.testing.assert_allclose(embed(ids, mask), expected, atol=1e-5)
