"""What users call: `SymbolEngine`, `GraphBuilder`, `Program`, and the questions they answer."""
