"""distilbert/distilgpt2, as one op that keeps its cache of keys and values in an argument.

    opkiln build gpt2.py -o built

A step writes only its own tokens' rows of the cache, and reads the others where they lie.
"""

from functools import cache

import opkiln.pytensor as pt

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, HEAD_SIZE = 6, 12, 64


@cache
def weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def weight(name, kind="weight"):
    return pt.asarray(weights()[f"transformer.{name}.{kind}"])


def linear(name, x):
    return x @ weight(name) + weight(name, "bias")


def layer_norm(name, x):
    return pt.layer_norm(x, weight(name), weight(name, "bias"))


def attention(name, x, places, keys, values):
    """`keys` and `values` are views of the cache that end with room for the tokens of `x`."""
    batch, tokens, _ = x.shape
    length = keys.shape[2]
    parts = linear(f"{name}.c_attn", x).reshape(batch, tokens, 3, HEADS, HEAD_SIZE)
    q, keys[:, :, length - tokens :], values[:, :, length - tokens :] = parts.transpose(
        2, 0, 3, 1, 4
    )
    scores = pt.where(pt.arange(length) <= places[:, None], q @ keys.mT * HEAD_SIZE**-0.5, -pt.inf)
    heads = pt.softmax(scores) @ values
    return linear(f"{name}.c_proj", heads.transpose(0, 2, 1, 3).reshape(x.shape))


def perceptron(name, x):
    return linear(f"{name}.c_proj", pt.gelu(linear(f"{name}.c_fc", x), approximate="tanh"))


@pt.op(f"i64[batch, tokens], i64, f32[{LAYERS}, 2, batch, {HEADS}, capacity, {HEAD_SIZE}]")
def step(ids, start, cache):
    """The logits of the token after `ids`, which join the `start` tokens that `cache` holds."""
    end = start + ids.shape[1]
    if not 0 <= start < end <= cache.shape[4]:
        raise ValueError("the tokens do not fit in the cache")
    places = start + pt.arange(ids.shape[1])
    x = weight("wte")[ids] + weight("wpe")[places]
    for n in range(LAYERS):
        keys, values = cache[n, :, :, :, :end]
        x = x + attention(f"h.{n}.attn", layer_norm(f"h.{n}.ln_1", x), places, keys, values)
        x = x + perceptron(f"h.{n}.mlp", layer_norm(f"h.{n}.ln_2", x))
    return layer_norm("ln_f", x[:, -1]) @ weight("wte").T
