import pytest

from backtrail.engine.models.settings import APIS
from backtrail.testing import memory_engine
from support.model_protocols import PROTOCOLS, Anthropic, Chat


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for api in APIS.values():
        for name in (api.url_variable, *api.key_variables):
            monkeypatch.delenv(name, raising=False)


def serve(protocol):
    with protocol() as server:
        yield server
    assert server.malformed == []


@pytest.fixture(params=PROTOCOLS)
def server(request):
    yield from serve(request.param)


@pytest.fixture
def chat():
    yield from serve(Chat)


@pytest.fixture
def anthropic():
    yield from serve(Anthropic)


@pytest.fixture
async def quick():
    """An engine with no server to start and no backoff to sit out."""
    async with memory_engine() as engine:
        yield engine
