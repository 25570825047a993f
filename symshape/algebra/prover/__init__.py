"""Deciding claims: ranges first, then sample points, then a search."""
