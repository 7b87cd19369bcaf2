"""The GPT-2 example, shrunk and with random weights. `make gpt2` checks the real model."""

import re
import runpy

import numpy as np
import pytest
from folders import ROOT
from scipy.special import softmax

import opkiln.pytensor as pt

FOLDER = ROOT / "examples/gpt2"
SMALL = {"LAYERS": 2, "HEADS": 3, "HEAD_SIZE": 8}
WIDTH, WORDS = 24, 50
LAYER = {
    "ln_1": (WIDTH,),
    "attn.c_attn": (WIDTH, 3 * WIDTH),
    "attn.c_proj": (WIDTH, WIDTH),
    "ln_2": (WIDTH,),
    "mlp.c_fc": (WIDTH, 40),
    "mlp.c_proj": (40, WIDTH),
}
SHAPES = {"wte": (WORDS, WIDTH), "wpe": (1024, WIDTH), "ln_f": (WIDTH,)}
SHAPES |= {f"h.{n}.{name}": shape for n in range(2) for name, shape in LAYER.items()}
RNG = np.random.default_rng(0)
W = {name: RNG.standard_normal(shape, "f4") / 2 for name, shape in SHAPES.items()}
B = {name: RNG.standard_normal(shape[-1], "f4") for name, shape in SHAPES.items()}


def reference(ids):
    """The logits after each token of one text, in f64 and with no cache."""

    def linear(name, x):
        return x @ W[name] + B[name]

    def norm(name, x):
        centred = x - x.mean(1, keepdims=True)
        return centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * W[name] + B[name]

    x = W["wte"][ids].astype("f8") + W["wpe"][: len(ids)]
    future = np.triu(np.full((len(ids), len(ids)), -np.inf), 1)
    for h in "h.0", "h.1":
        parts = np.hsplit(linear(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x)), 9)
        heads = [
            softmax(q @ k.T / 8**0.5 + future, 1) @ v for q, k, v in (parts[n::3] for n in range(3))
        ]
        x = x + linear(f"{h}.attn.c_proj", np.hstack(heads))
        z = linear(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        z = z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))
        x = x + linear(f"{h}.mlp.c_proj", z)
    return norm("ln_f", x) @ W["wte"].T


@pytest.fixture(scope="module")
def step():
    function = runpy.run_path(FOLDER / "gpt2.py")["step"].__wrapped__
    kinds = {"weight": W, "bias": B}
    weights = {f"transformer.{name}.{kind}": kinds[kind][name] for kind in kinds for name in W}
    function.__globals__.update(SMALL, weights=lambda: weights)
    return pt.op("i64[batch, tokens], i64, f32[2, 2, batch, 3, capacity, 8]")(function)


def test_a_prompt_and_then_single_tokens_match_numpy(step):
    ids, cache = RNG.integers(0, WORDS, (2, 12)), np.full((2, 2, 2, 3, 13, 8), np.nan, "f4")
    wanted = np.stack([*map(reference, ids)])
    for start, end in (0, 7), (7, 8), (8, 9), (9, 12):
        np.testing.assert_allclose(
            step(ids[:, start:end], start, cache), wanted[:, end - 1], atol=1e-4
        )
    assert np.isnan(cache[..., 12, :]).all()
    for start in -1, 12:
        with pytest.raises(ValueError, match="do not fit in the cache"):
            step(ids[:, :2], start, cache)


def test_generation_feeds_each_token_back(step):
    continuation = runpy.run_path(FOLDER / "generate.py")["continuation"]
    continuation.__globals__.update(SMALL, NEW_TOKENS=6, CHOICES=1)
    ids = continuation(step, [3, 1, 4], RNG)
    assert ids[3:] == reference(ids).argmax(1)[2:-1].tolist()
    assert len(ids) == 9


def test_a_step_does_not_copy_the_cache(step):
    """One layer's keys take 96 kB here, a token's 96 bytes, and its scores 12 kB."""
    sizes = {"batch": 1, "tokens": 1, "start": 999, "capacity": 1024}
    lines = re.findall(r"writes (.*)", str(step.explain(sizes=sizes)))
    written = re.findall(r"(\w+) \(([\d.]+) (\w+)\)", " ".join(lines))
    assert [x[1:] for x in written if x[0] == "cache"] == [("96", "bytes")] * 4
    units = {"byte": 1, "bytes": 1, "kB": 1000}
    assert max(float(count) * units[unit] for _, count, unit in written) == 12000
