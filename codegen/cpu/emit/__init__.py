"""Scheduled kernels as LLVM IR."""
