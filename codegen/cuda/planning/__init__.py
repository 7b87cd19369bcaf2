"""The passes that fit a plan to the GPU, which needs far more threads than a CPU."""
