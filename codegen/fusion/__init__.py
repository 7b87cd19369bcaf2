"""From the tensor IR to kernels and a host plan."""
