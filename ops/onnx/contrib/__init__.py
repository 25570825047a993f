"""Adapters for onnxruntime's own operators, the domain `com.microsoft`."""
