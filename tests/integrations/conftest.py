import pytest

from backtrail.testing import memory_engine
from support.scripted_provider import scripted_provider
from support.wrapped_agents import TURNS


@pytest.fixture(autouse=True)
def no_uploads(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")


@pytest.fixture(scope="session")
def server():
    with scripted_provider() as script:
        yield script


@pytest.fixture
def provider(server):
    server.turns, server.requests, server.statuses = TURNS, [], []
    server.on_request = lambda: None
    return server


@pytest.fixture
async def engine():
    async with memory_engine() as engine:
        yield engine
