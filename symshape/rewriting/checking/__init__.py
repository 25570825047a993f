"""`simplify --check`: running a simplified model against its original."""
