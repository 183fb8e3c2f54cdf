import pytest

from backtrail.testing import memory_engine
from backtrail.tools import secrets


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """Calling it drops all that is registered, as in a process that has loaded no app."""

    def drop():
        monkeypatch.setattr(secrets, "_registry", secrets._Registry())

    drop()
    return drop


@pytest.fixture
async def memory():
    async with memory_engine() as engine:
        yield engine
