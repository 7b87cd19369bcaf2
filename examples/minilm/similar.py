"""Ranks sentences by their likeness to the first, with the artifact that `minilm.py` builds.

    python similar.py built "A cat sat on the mat." "Stocks fell." "A kitten lay on the rug."

This needs NumPy and tokenizers 1.0 or later, and neither the compiler nor the original weights.
"""

import sys

import numpy as np
from tokenizers import Tokenizer

import opkiln.pytensor as pt


def main(built, *sentences):
    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").compile()
    tokens = tokenizer.encode_batch(list(sentences))  # Padded and cut to 128 tokens.
    ids, mask = np.array([x.ids for x in tokens]), np.array([x.attention_mask for x in tokens])
    vectors = pt.load(built).embed(ids, mask)
    for cosine, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True), reverse=True):
        print(f"{cosine:6.3f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:])
