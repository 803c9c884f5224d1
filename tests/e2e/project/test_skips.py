"""A test cannot drop out of the suite unnoticed."""

import sys

from support import E2E

TESTS = """
import pytest
def test_listed(): pytest.skip("takes root to set up")
def test_unlisted(): pytest.skip("it is flaky")
def test_listed_for_another(): pytest.skip("this torch is no CUDA wheel")
def test_without_data(): pytest.skip("OPTAP_TEST_DATA does not name the folder of real GPU traces")
"""


def test_only_a_listed_skip_passes(any_optap):
    (any_optap.folder / "test_some.py").write_text(TESTS)
    (any_optap.folder / "test_whole.py").write_text("import pytest; pytest.importorskip('absent')")
    any_optap.environment |= {"PYTHONPATH": f"{E2E}:{E2E}/helpers", "OPTAP_TEST_DATA": "."}
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "--continue-on-collection-errors"]
    assert "3 failed, 1 skipped, 1 error" in any_optap.execute(command, status=1).stdout
