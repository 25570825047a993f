"""Every test draws the same random numbers, whichever tests ran before it."""

import sys

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    if torch := sys.modules.get("torch"):  # Most tests do without its slow import.
        torch.default_generator.manual_seed(0)
