import pytest

from backtrail import Debugger
from backtrail.testing import Clock, memory_engine
from support.order_desk import order_api


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def memory(clock):
    async with memory_engine(clock) as engine:
        yield engine


@pytest.fixture
def debugger(memory):
    return Debugger(memory)


@pytest.fixture
def api():
    with order_api() as server:
        yield server
