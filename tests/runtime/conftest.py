"""These tests run without torch, so their model is the one in the package."""

import pytest

from slan_runtime.model import SHIPPED


@pytest.fixture(scope="session")
def model_file():
    return SHIPPED["physionet2012"]


@pytest.fixture(scope="session")
def model(shipped):
    return shipped
