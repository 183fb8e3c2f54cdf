import pytest

from backtrail.testing import memory_engine
from backtrail.tools.secrets import masking


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """Calling it drops all that is registered, as in a process that has loaded no app."""

    def drop():
        monkeypatch.setattr(masking, "_registry", masking._Registry())

    drop()
    return drop


@pytest.fixture
async def memory():
    async with memory_engine() as engine:
        yield engine
