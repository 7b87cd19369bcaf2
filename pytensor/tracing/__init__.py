"""Runs a Python function on placeholders, and records its IR."""
