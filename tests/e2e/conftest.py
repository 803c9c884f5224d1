import gc
import os
import sys

import pytest
from browser import CHROMIUM, Browser
from support import Optap

PYTHONS = os.environ.get("OPTAP_TEST_PYTHONS", sys.executable).split(":")

# Looking for cycles among the parts of a large export takes nearly as long as parsing it.
gc.set_threshold(1_000_000)


@pytest.fixture(scope="session", params=PYTHONS, ids=lambda path: path.split("/")[-3])
def python(request):
    """Runs the test once for each torch."""
    return request.param


@pytest.fixture
def optap(tmp_path, python):
    return Optap(tmp_path, python)


@pytest.fixture
def any_optap(tmp_path):
    """For what does not depend on the torch release."""
    tool = Optap(tmp_path, PYTHONS[0])
    yield tool
    tool.end_started()


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("takes chromium")
    chromium = Browser(tmp_path_factory.mktemp("browser"))
    yield chromium
    chromium.close()
