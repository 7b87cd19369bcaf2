"""Code that is written once, not fused: GEMM's microkernel, sorts, searches and copies."""
