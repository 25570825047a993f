"""Formulas and checks as source code: Python, C and MLIR. It imports only the algebra."""
