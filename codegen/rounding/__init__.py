"""Passes on the tensor IR that decide where values round, before anything is fused."""
