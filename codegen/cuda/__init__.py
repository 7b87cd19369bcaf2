"""The CUDA back end: kernel IR to Python, which Numba CUDA compiles with no GPU present."""
