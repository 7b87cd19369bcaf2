"""Passes over the loops that are left on the host."""
