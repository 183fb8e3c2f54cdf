import asyncio

import pytest

from backtrail.projections.analytics.sandbox import QueryError
from support.history import History, Run, broken, memory_engine


@pytest.fixture
async def review(tmp_path):
    async with memory_engine(tmp_path / "home") as engine:
        rude = Run("rude").call("refund", {"amount": 5}, effect="write").end()
        yield await History(engine).add(broken("full"), rude.verdict(False, "polite", "swore"))


async def test_the_public_tables_join(review):
    rows = await review.sql(
        """
        SELECT run_id, f.tool, f.kind, message, occurred_at, m.failed_runs, r.outcome, c.args,
            (SELECT count(*) FROM events e WHERE e.run_id = r.run_id) AS events
        FROM failures f JOIN modes m ON m.id = f.mode_id JOIN runs r USING (run_id, mode_id)
        JOIN calls c USING (run_id) ORDER BY run_id
        """
    )
    shared = {"occurred_at": "2026-12-28T01:00:00+00:00", "failed_runs": 1, "outcome": "failed"}
    assert rows == [
        {"run_id": "full", "tool": "lookup", "kind": "internal", "message": "the disk is full"}
        | {"args": {}, "events": 5, **shared},
        {"run_id": "rude", "tool": None, "kind": "check_failed", "message": "swore"}
        | {"args": {"amount": 5}, "events": 6, **shared},
    ]


async def test_a_query_can_only_read_the_tables(review, tmp_path):
    private, copy = tmp_path / "private.txt", tmp_path / "copy.csv"
    private.write_text("not for queries")
    refusals = {
        f"SELECT content FROM read_text('{private}')": "no file or URL",
        f"COPY runs TO '{copy}'": "found COPY",
        "SET enable_external_access = true": "found SET",
        "SELECT 1; DROP VIEW runs": "found SELECT, DROP",
        "SELECT nothing FROM runs": "nothing",
    }
    results = await asyncio.gather(*map(review.sql, refusals), return_exceptions=True)
    for result, reason in zip(results, refusals.values(), strict=True):
        assert isinstance(result, QueryError)
        assert reason in str(result)
    assert not copy.exists()


async def test_the_modes_are_there_under_a_computed_name(review):
    assert len(await review.sql("FROM query_table('mo' || 'des')")) == 2


async def test_a_runaway_query_is_stopped(review):
    with pytest.raises(QueryError, match="stopped after 1 s"):
        await review.sql("SELECT sum(hash(range)) FROM range(1000000000000)", timeout=1)


async def test_any_value_and_repeated_names_come_back(review):
    [row] = await review.sql(
        "SELECT 1.5 AS a, INTERVAL 90 SECOND AS a, {'x': [DATE '2027-01-03']} b"
    )
    assert row == {"a": 1.5, "a_": 90, "b": {"x": ["2027-01-03"]}}


async def test_csv_is_utf_8_whatever_the_terminal_takes(engine, cli):
    narrow = {"PYTHONIOENCODING": "cp1252"}
    printed = cli("sql", "--csv", "SELECT '订单 é' AS a", env=narrow, encoding="utf-8")
    assert printed.stdout == '"a"\n"订单 é"\n'
