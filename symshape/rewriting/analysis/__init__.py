"""The analyses that rewrites rely on. None of them changes the model."""
