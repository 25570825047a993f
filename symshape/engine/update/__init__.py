"""From a request to its shapes: checks, compiled functions, and the current values."""
