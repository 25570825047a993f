"""Reading graphs from ONNX and torch.export, and writing shapes back."""
