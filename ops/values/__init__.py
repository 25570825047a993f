"""Following a tensor's contents: single elements, float rounding, and extremes."""
