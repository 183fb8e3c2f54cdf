import pytest

from backtrail.testing import Clock, memory_engine
from support.flow_tools import made


@pytest.fixture(autouse=True)
def nothing_made():
    made.clear()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def engine(clock):
    async with memory_engine(clock) as engine:
        yield engine
