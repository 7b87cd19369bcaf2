"""The CUDA runtime, which needs only NumPy and the NVIDIA driver. Nothing loads it until asked."""
