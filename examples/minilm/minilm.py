"""sentence-transformers/all-MiniLM-L6-v2, as one op for any batch size and length.

    opkiln build minilm.py -o built

The weights are captured, so they become constants: packed at build time, and kept in the artifact.
"""

from functools import cache

import opkiln.pytensor as pt

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, HEAD_SIZE = 6, 12, 32


@cache
def weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def weight(name):
    return pt.asarray(weights()[f"{name}.weight"])


def linear(name, x):
    return x @ weight(name).T + weights()[f"{name}.bias"]


def layer_norm(name, x):
    return pt.layer_norm(x, weight(name), weights()[f"{name}.bias"], eps=1e-12)


def attention(name, x, ignored):
    batch, length, _ = x.shape
    q, k, v = (
        linear(f"{name}.{part}", x).reshape(batch, length, HEADS, HEAD_SIZE).transpose(0, 2, 1, 3)
        for part in ("query", "key", "value")
    )
    scores = q @ k.mT * HEAD_SIZE**-0.5 + ignored[:, None, None, :]
    return (pt.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape)


def layer(name, x, ignored):
    attended = attention(f"{name}.attention.self", x, ignored)
    x = x + linear(f"{name}.attention.output.dense", attended)
    x = layer_norm(f"{name}.attention.output.LayerNorm", x)
    hidden = pt.gelu(linear(f"{name}.intermediate.dense", x))
    return layer_norm(f"{name}.output.LayerNorm", x + linear(f"{name}.output.dense", hidden))


@pt.op("i64[batch, length], i64[batch, length]")
def embed(ids, mask):
    """A unit vector for each row of up to 512 tokens. `mask` is 0 where a row is padded."""
    x = weight("embeddings.word_embeddings")[ids] + weight("embeddings.token_type_embeddings")[0]
    x = x + weight("embeddings.position_embeddings")[pt.arange(ids.shape[1])]
    x = layer_norm("embeddings.LayerNorm", x)
    mask = mask.astype(pt.float32)
    ignored = (mask - 1) * 1e30
    for n in range(LAYERS):
        x = layer(f"encoder.layer.{n}", x, ignored)
    pooled = (x * mask[:, :, None]).sum(axis=1)
    return pooled / pt.sqrt((pooled * pooled).sum(axis=1, keepdims=True))
