"""Catches what the traced code calls: operators, torch functions and Python's built-ins."""
