"""Scalar ops and sizes as LLVM instructions, for every target."""
