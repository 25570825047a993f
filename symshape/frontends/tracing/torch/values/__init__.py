"""What the traced code holds in place of real values: sizes, tensors and their strides."""
