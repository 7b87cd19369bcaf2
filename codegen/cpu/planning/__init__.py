"""Fits a plan to the CPU, and schedules its kernels. It emits no code."""
