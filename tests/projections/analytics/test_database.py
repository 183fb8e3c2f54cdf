"""Instances are used again, and nothing of one use reaches the next."""

from contextlib import suppress

import duckdb
import pytest

from backtrail.projections.analytics.database import Aside, connect, plan_briefly


def test_each_connection_starts_empty(tmp_path):
    for _ in range(3):
        with connect(tmp_path, "100MB") as db, connect(tmp_path, "100MB") as other:
            for each in (db, other):
                assert each.execute("SELECT getvariable('n')").fetchall() == [(None,)]
                each.execute("CREATE TABLE t AS SELECT 1; SET VARIABLE n = 1")
            with Aside(db) as aside:
                assert aside.rows("SELECT count(*) AS n FROM t").result() == [{"n": 1}]


@pytest.mark.parametrize("query", ["SELECT 1", "FROM nowhere"])
def test_brief_planning_ends_with_its_connection(tmp_path, query):
    disabled = "SELECT current_setting('disabled_optimizers') <> ''"
    with suppress(duckdb.CatalogException), connect(tmp_path, "100MB") as db:
        plan_briefly(db)
        assert db.execute(disabled).fetchall() == [(True,)]
        db.execute(query)
    with connect(tmp_path, "100MB") as db:
        assert db.execute(disabled).fetchall() == [(False,)]


def test_each_connection_spills_into_its_own_folder_and_leaves_nothing(tmp_path):
    for name in ("first", "second"):
        with connect(tmp_path / name, "30MB") as db:
            db.execute("CREATE TABLE t AS SELECT md5(range::TEXT) FROM range(900000)")
            assert list((tmp_path / name).iterdir())
        assert not list(tmp_path.glob("*/*"))
