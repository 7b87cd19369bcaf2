"""`Tensor`, and the primitives that run at once, on prebuilt kernels."""
