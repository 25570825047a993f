"""The examples in the docs and in examples/ run, and print what the docs show."""

import doctest
import re
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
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


def anchors_of(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ +(.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings)
    return {f"{slug}-{i}" if i else slug for slug, count in slugs.items() for i in range(count)}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_no_example_loads_a_file_of_the_tests():
    blocks = [block for page in PAGES for block in FENCED.findall(page.read_text())]
    scripts = [script.read_text() for script in ROOT.glob("examples/*.py")]
    lines = [line for code in (*blocks, *scripts) for line in code.splitlines()]
    assert [
        line for line in lines if re.search(r"\btests/data\b|(from|import) tests\b", line)
    ] == []


def test_the_reference_is_what_the_docstrings_say():
    made = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert made["PAGE"].read_text() == made["page"](), "run docs/make_reference.py"
    assert "|  |" not in made["page"](), "a public name has no docstring"


if __name__ == "__main__":
    raise SystemExit(run_page(Path(sys.argv[1])))
