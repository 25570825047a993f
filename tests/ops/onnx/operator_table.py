"""The table of operators in the docs. `python -m tests.ops.onnx.operator_table` rewrites it."""

import re
from pathlib import Path

import symshape.ops.onnx  # noqa: F401  Importing it registers the rules.
from symshape.engine.ir.registry import RULES

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"
DOMAINS = (
    "ai.onnx", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training",
    "com.microsoft", "com.microsoft.nchwc",
)  # fmt: skip


def current_page():
    rows = ["| Domain | Count | Operators |", "|---|---|---|"]
    for domain in DOMAINS:
        prefix = f"{domain}::"
        names = {rule.name.removeprefix(prefix) for rule in RULES if rule.name.startswith(prefix)}
        rows.append(f"| `{domain}` | {len(names)} | {', '.join(sorted(names, key=str.lower))} |")
    return re.sub(r"(?m)^\| Domain \|.*(\n\|.*)*", "\n".join(rows), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
