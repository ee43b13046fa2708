import pytest

from tests.results.synthetic import Grid


@pytest.fixture
def grid(tmp_path):
    return Grid(tmp_path / "store")
