"""The torch tracer: runs torch code on tensors that have symbolic sizes and no data."""
