"""Runs a Python function on stand-ins, and records its IR."""
