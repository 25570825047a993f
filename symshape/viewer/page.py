"""`view`, and the `HtmlPage` that it returns."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
import re
import tempfile
import webbrowser
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.messages import printable
from symshape.frontends.files import write_atomically
from symshape.frontends.tracing.traces import Trace
from symshape.pickling import unpicklable
from symshape.viewer.contents import Contents

# The page's modules, each after those that it imports. They share one scope once they are joined.
_MODULES = (
    "dom", "format", "model", "nearest", "memory", "origins", "search", "link",
    "controls", "verdict", "table", "details", "chart", "main",
)  # fmt: skip
_STYLES = ("base", "sizes", "table", "memory", "details", "narrow")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./\w+\.js";\n', re.MULTILINE)


def view(
    subject: SymbolEngine | Trace, sizes: Mapping[str, object] | None = None, *, title: str = ""
) -> HtmlPage:
    """A page with a slider for each dim, on which every shape and the live memory follow them.

    A notebook shows it. Elsewhere, call its `open` or `save`. The sliders start at `sizes`; the
    others start at the engine's current values, at the trace's example, or at small legal sizes.
    """
    if isinstance(subject, Trace):
        contents = Contents(subject.engine, sizes or {}, example=subject.example)
        return page_of(contents, title or "Trace")
    if not isinstance(subject, SymbolEngine):
        kind = type(subject).__name__
        raise TypeError(f"view takes a SymbolEngine, as from_onnx gives, or a Trace, not {kind}")
    return page_of(Contents(subject, sizes or {}), title or "Model")


@unpicklable
class HtmlPage:
    """One HTML file that needs no server and no network, made by `view`."""

    def __init__(self, source: str) -> None:
        self._source = source

    @property
    def html(self) -> str:
        """The whole file."""
        return self._source

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. If that fails, an existing file stays as it was."""
        write_atomically(Path(path).expanduser(), self._source.encode())

    def open(self) -> Path:
        """Write the file to a new temporary folder, ask a browser to show it, and give its path."""
        path = Path(tempfile.mkdtemp(prefix="symshape-"), "view.html")
        try:
            self.save(path)
        except OSError:
            path.parent.rmdir()
            raise
        webbrowser.open(path.as_uri())
        return path

    def __repr__(self) -> str:
        return f"<HtmlPage of {len(self._source) // 1000:,} kB; call open() or save(path)>"

    def _repr_html_(self) -> str:
        # The sandbox keeps the page's script and styles apart from the notebook's.
        return (
            f'<iframe title="symshape" sandbox="allow-scripts" srcdoc="{html.escape(self._source)}"'
            ' style="width: 100%; height: 720px; border: 1px solid #8884"></iframe>'
        )


def page_of(contents: Contents, title: str) -> HtmlPage:
    """Text from the model appears only in the title and in the data, and is escaped in both."""
    modules = (_IMPORT.sub("", _static(f"scripts/{name}.js")) for name in _MODULES)
    script = "\n".join([contents.javascript, *modules])
    data = json.dumps(contents.data, separators=(",", ":"), allow_nan=False)
    source = Template(_static("page.html")).substitute(
        title=html.escape(printable(title)),
        style="\n".join(_static(f"styles/{name}.css") for name in _STYLES),
        data=data.replace("<", r"\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return HtmlPage(source)


def _static(name: str) -> str:
    return files("symshape.viewer").joinpath("static", name).read_text(encoding="utf-8")
