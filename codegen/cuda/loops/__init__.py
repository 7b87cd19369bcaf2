"""Loops and branches of the plan that run on the GPU, each nest in one launch."""
