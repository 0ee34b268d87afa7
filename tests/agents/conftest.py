import pytest

from tests.support.coding_agents import PACKAGES, Desk


@pytest.fixture
def desk():
    if not PACKAGES.exists():
        pytest.skip("needs the coding agents; run `scripts/setup tests`")
    with Desk() as made:
        yield made
