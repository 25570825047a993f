"""From a request to its shapes: checks, compiled variants and programs."""
