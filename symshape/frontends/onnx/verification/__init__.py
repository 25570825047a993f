"""Running a model in onnxruntime, to compare its real shapes with the inferred ones."""
