"""Formulas and checks as source code: Python, C, JavaScript and MLIR. Imports only the algebra."""
