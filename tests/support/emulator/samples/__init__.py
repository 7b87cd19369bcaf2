"""The kernels that test the emulator itself."""
