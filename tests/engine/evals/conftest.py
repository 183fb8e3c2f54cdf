import pytest

from backtrail import Debugger
from backtrail.testing import memory_engine
from support.refund_desk import desk, record


@pytest.fixture
async def memory():
    async with memory_engine() as engine:
        yield engine


@pytest.fixture
def debugger(memory):
    return Debugger(memory)


@pytest.fixture
def ledger():
    return []


@pytest.fixture
async def agent(memory, ledger):
    """Has made twelve runs, of which four failed."""
    made = desk(ledger)
    await record(memory, made)
    return made
