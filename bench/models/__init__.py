"""Whole ONNX models, against ONNX Runtime."""
