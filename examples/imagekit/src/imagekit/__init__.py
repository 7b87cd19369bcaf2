"""A small image library whose kernels are compiled when its wheel is built."""

from .kernels import bright_pixels, edge_strength, to_network_input

__all__ = ["bright_pixels", "edge_strength", "to_network_input"]
