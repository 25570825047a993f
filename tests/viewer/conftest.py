import itertools
import warnings

import pytest

import symshape as ss
from tests.oracles.browser import CHROMIUM, chromium

WINDOW = {"width": 1000, "height": 900}


@pytest.fixture(scope="session")
def shared_tab():
    if CHROMIUM is None:
        warnings.warn("chromium is not on PATH, so the page's tests are skipped", stacklevel=1)
        pytest.skip("needs chromium")
    with chromium() as browser:
        tab = browser.new_page(viewport=WINDOW)
        tab.set_default_timeout(20_000)
        yield tab


@pytest.fixture
def tab(shared_tab):
    """A test fails if its page throws, logs an error, or asks for anything but a file."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url.startswith("file:") or faults.append(request.url),
    }
    for event, listener in listeners.items():
        shared_tab.on(event, listener)
    yield shared_tab
    for event, listener in listeners.items():
        shared_tab.remove_listener(event, listener)
    if shared_tab.viewport_size != WINDOW:
        shared_tab.set_viewport_size(WINDOW)
    assert faults == []


@pytest.fixture
def show(tab, tmp_path):
    """Opens the page of an engine or a trace in the tab."""
    paths = (tmp_path / f"{number}.html" for number in itertools.count())

    def open_page(subject, sizes=None, fragment="", **options):
        ss.view(subject, sizes, **options).save(path := next(paths))
        tab.goto(f"{path.as_uri()}#{fragment}")
        return tab

    return open_page
