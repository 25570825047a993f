"""The examples in the docs and in examples/ run, and print what the docs show."""

import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_page(page):
    """Run a page's blocks in one namespace; the number of examples that failed."""
    namespace, runner = {"__name__": "__main__"}, doctest.DocTestRunner(optionflags=FLAGS)
    for block in BLOCK.findall(page.read_text()):
        if ">>>" in block:
            test = doctest.DocTestParser().get_doctest(block, namespace, page.name, str(page), 0)
            runner.run(test, clear_globs=False)
            namespace = test.globs
        else:
            exec(compile(block, str(page), "exec"), namespace)
    return runner.failures


def run_alone(*arguments):
    """In a process of its own, since examples register rules and use the default engine."""
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_python_blocks_run(page):
    run_alone(__file__, page)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_examples_run_and_print(script):
    assert run_alone(script)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_what_the_docstrings_say():
    made = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert made["PAGE"].read_text() == made["page"](), "run docs/make_reference.py"
    assert "|  |" not in made["page"](), "a public name has no docstring"


if __name__ == "__main__":
    raise SystemExit(run_page(Path(sys.argv[1])))
