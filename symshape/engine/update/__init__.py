"""From a request to its shapes: checks, compiled specializations and programs."""
