import pytest

from support.nats import stop_embedded
from support.played_demo import PlayedDemo


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    return PlayedDemo(tmp_path_factory)


@pytest.fixture(scope="module")
def demo_home(demo, tmp_path_factory):
    """A copy for the tests of one file."""
    folder = tmp_path_factory.mktemp("demo") / demo.folder.name
    yield demo.copy_home(folder / "backtrail-demo-2")
    stop_embedded(folder)
