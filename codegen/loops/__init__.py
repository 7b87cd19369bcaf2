"""Decides whether a kernel or the host runs each loop of the tensor IR."""
