import pytest

from support.history import History, memory_engine


@pytest.fixture
async def history(tmp_path):
    async with memory_engine(tmp_path / "home") as engine:
        yield History(engine)
