"""Running torch code on tensors that have sizes but no data. All of this imports torch."""
