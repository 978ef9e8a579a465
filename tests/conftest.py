import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.forms", "tests.servers"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which the repository may not redistribute."""
    folder = Path(os.environ.get("DMVF_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set DMVF_TEST_DATA to their folder")
    return folder
