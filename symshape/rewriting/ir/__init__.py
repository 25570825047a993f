"""The editable form of an ONNX model, and its conversion from and to protobuf."""
