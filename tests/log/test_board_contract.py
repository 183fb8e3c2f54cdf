import asyncio
from uuid import uuid4

import pytest

from backtrail.engine.peers.board import NatsBoard
from backtrail.engine.peers.memory import MemoryBoard


@pytest.fixture
async def nats_board(open_log):
    link = (await open_log()).link
    return await NatsBoard.open(link, 1, "board")


@pytest.fixture(params=["memory", "nats"])
def board(request, nats_board):
    return MemoryBoard() if request.param == "memory" else nats_board


@pytest.fixture
def key():
    return f"breaker.{uuid4().hex}"


async def test_an_unknown_key_has_revision_zero(board, key):
    assert await board.get(key) == (0, None)


async def test_values_come_back_with_rising_revisions(board, key):
    last = 0
    for value in {"a": [1, 2.5, "é\0"]}, {}, None, "", 0, False:
        revision = await board.put(key, value)
        assert revision > last
        assert await board.get(key) == (revision, value)
        last = revision


async def test_a_put_at_another_revision_changes_nothing(board, key):
    assert await board.put(key, "early", 7) is None
    first = await board.put(key, "first", 0)
    await board.put(f"{key}-other", "elsewhere")
    second = await board.put(key, "second", first)
    for wrong in 0, first, second + 1:
        assert await board.put(key, "wrong", wrong) is None
    assert await board.get(key) == (second, "second")


async def test_one_of_many_racing_writers_wins(board, key):
    revisions = await asyncio.gather(*(board.put(key, number, 0) for number in range(20)))
    [won] = [(revision, number) for number, revision in enumerate(revisions) if revision]
    assert await board.get(key) == won


async def test_nats_declines_a_value_over_its_payload_limit(nats_board, key, server):
    revision = await nats_board.put(key, "small")
    assert await nats_board.put(key, "x" * server.config["max_payload"]) is None
    assert await nats_board.get(key) == (revision, "small")
