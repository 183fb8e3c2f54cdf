import pytest

from backtrail.tools import secrets
from support.tool_servers import http_server


@pytest.fixture
def web():
    with http_server() as url:
        yield url


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """What a test registers is forgotten after it."""
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())
