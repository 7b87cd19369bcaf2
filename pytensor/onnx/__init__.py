"""Imports ONNX models, by tracing their graphs over the functions of `pt`."""
