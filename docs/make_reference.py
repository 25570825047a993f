"""Write the reference page from the docstrings: python docs/make_reference.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import symshape as ss

PAGE = Path(__file__).with_name("reference.md")
HEAD = """# Reference

Look up any public name. `docs/make_reference.py` makes this page from the first paragraph of each
docstring; `help()` shows the rest.
"""


def summary(thing: object) -> str:
    first = (inspect.getdoc(thing) or "").partition("\n\n")[0]
    return " ".join(first.split()).replace("|", "\\|")


def call(name: str, function: object) -> str:
    """With names and defaults, which say more at a glance than the types."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"\(/(, )?", "(", f"{name}{inspect.Signature(plain)}")


def row(name: str, thing: object) -> str:
    is_function = inspect.isfunction(thing) or inspect.ismethod(thing)
    return f"| `{call(name, thing) if is_function else name}` | {summary(thing)} |"


def members(cls: type) -> Iterator[str]:
    """What a class has beyond its public bases, which have sections of their own."""
    public = [base for base in cls.__mro__[1:] if getattr(ss, base.__name__, None) is base]
    like_numpy = []
    for name in dir(cls):
        if name.startswith("_") or any(hasattr(base, name) for base in public):
            continue
        owner = next(base for base in cls.__mro__ if name in vars(base))
        member = getattr(cls, name)
        is_code = inspect.isroutine(member) or inspect.isdatadescriptor(member)
        if not owner.__module__.startswith("symshape") or not is_code:
            continue
        text = summary(member)
        if text.startswith("As `numpy.") and text.endswith("`."):
            like_numpy.append(f"`{name}`")
        elif text and not text.startswith("Alias for field"):
            yield row(name, member)
    if like_numpy:
        yield f"| {', '.join(like_numpy)} | As in NumPy. |"


def table(rows: list[str]) -> list[str]:
    return ["| Name | What it is |", "|---|---|", *rows, ""] if rows else []


def page() -> str:
    things = {name: getattr(ss, name) for name in ss.__all__}
    classes = {name: thing for name, thing in things.items() if inspect.isclass(thing)}
    things["Dim"] = type("Dim", (), {"__doc__": "In a rule: an `int` or an integer formula."})
    lines = [HEAD, "## Functions and values\n"]
    lines += table([row(name, thing) for name, thing in things.items() if name not in classes])
    lines.append("## `symshape.ops`\n")
    lines += table([row(name, getattr(ss.ops, name)) for name in ss.ops.__all__])
    for name, cls in classes.items():
        lines += [f"## `{name}`\n", summary(cls) + "\n", *table([*members(cls)])]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
