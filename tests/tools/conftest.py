import pytest

from backtrail.tools.secrets import masking
from support.tool_servers import http_server


@pytest.fixture
def web():
    with http_server() as url:
        yield url


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """What a test registers is forgotten after it."""
    monkeypatch.setattr(masking, "_registry", masking._Registry())
