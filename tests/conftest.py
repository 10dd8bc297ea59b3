import hypothesis
import pytest

pytest.register_assert_rewrite("rig", "wire")

from rig import Rig  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=300)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.close()


@pytest.fixture
def served(rig):
    """A daemon with one mock server, m."""
    return rig.serve()
