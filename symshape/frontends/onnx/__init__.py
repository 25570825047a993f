"""ONNX models in, and annotated models out."""
