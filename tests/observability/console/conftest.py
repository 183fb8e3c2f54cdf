import pytest

from support.consoles import APP, serving
from support.nats import stop_embedded


@pytest.fixture(scope="session")
def console(tmp_path_factory):
    """One server for all these tests, so each uses run ids of its own."""
    folder = tmp_path_factory.mktemp("console")
    with serving(folder, APP) as console:
        yield console
    stop_embedded(folder)
