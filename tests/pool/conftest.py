"""Fixtures for the tests on a real pool."""

import pytest

from harness import Pool


@pytest.fixture(scope="session")
def pool(suite):
    with Pool(suite) as pool:
        yield pool
