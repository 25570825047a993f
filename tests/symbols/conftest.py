import pytest

import symshape as ss


@pytest.fixture(autouse=True)
def fresh_default_engine():
    ss.reset()


@pytest.fixture
def engine():
    return ss.SymbolEngine()
