import pytest

from backtrail import Engine
from backtrail.engine.runtime.backend import Backend


@pytest.fixture
async def quick():
    """An engine in memory, for tests of the graph's logic alone."""
    async with Engine(backend=Backend()) as engine:
        yield engine
