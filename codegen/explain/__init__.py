"""Says what the compiler does with an op. It reads the very plans that a build makes."""
