"""Constraints and spellings for people to read."""
