"""Continues a text, with the artifact that `gpt2.py` builds.

    python generate.py built "The old lighthouse keeper"

This needs NumPy and transformers' tokenizer, and neither the compiler nor the original weights.
"""

import sys

import numpy as np

import opkiln.pytensor as pt

LAYERS, HEADS, HEAD_SIZE = 6, 12, 64
NEW_TOKENS, CHOICES, END_OF_TEXT = 60, 40, 50256


def continuation(step, prompt, rng):
    """Each token is drawn from the likeliest few. The first step reads the whole prompt."""
    cache = np.empty((LAYERS, 2, 1, HEADS, len(prompt) + NEW_TOKENS, HEAD_SIZE), np.float32)
    ids, start = list(prompt), 0
    for _ in range(NEW_TOKENS):
        (logits,) = step(np.array([ids[start:]]), start, cache)
        likeliest = np.argpartition(logits, -CHOICES)[-CHOICES:]
        token = likeliest[np.argmax(logits[likeliest] + rng.gumbel(size=CHOICES))]
        if token == END_OF_TEXT:
            break
        ids, start = [*ids, int(token)], len(ids)
    return ids


def main(built, text):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    prompt = tokenizer.encode(text) or [END_OF_TEXT]
    print(tokenizer.decode(continuation(pt.load(built).step, prompt, np.random.default_rng(0))))


if __name__ == "__main__":
    main(*sys.argv[1:])
