"""Turn the facts and formulas into the constraints and shapes that users see."""
