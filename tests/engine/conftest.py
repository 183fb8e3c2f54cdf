import pytest

from backtrail import Engine
from backtrail.engine.backend import Backend
from support.agents import Clock
from support.refund_service import refund_service


@pytest.fixture
def payments():
    with refund_service() as service:
        yield service


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def timeless(clock):
    """An engine whose clock moves only when the test moves it."""
    async with Engine(backend=Backend(clock=clock)) as engine:
        yield engine
