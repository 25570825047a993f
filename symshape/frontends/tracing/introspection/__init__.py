"""Inspects and patches the running Python code: its lines, its bytecode and its built-ins."""
