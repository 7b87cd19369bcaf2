"""Outer-loop vectorisation: a band of neighbouring steps of a `prange` gets a lane for each."""
