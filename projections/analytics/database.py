"""In-memory DuckDB connections. No database file exists, so no process locks another out."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import duckdb
from pydantic_core import to_json

T = TypeVar("T")
Database: TypeAlias = duckdb.DuckDBPyConnection
Row: TypeAlias = dict[str, Any]

_NARROWING_OPTIMIZERS = "unused_columns", "filter_pushdown", "cte_inlining"
_MOST_IDLE = 2
_MOST_USES = 200
"""An instance remembers each file that it has read, so it is not kept for ever."""
_idle: dict[tuple[int, str], list[tuple[Database, int]]] = defaultdict(list)
"""Instances and their uses, by memory limit and process: a fork has none of their threads."""
if hasattr(os, "register_at_fork"):  # a child that inherits an instance crashes or hangs at exit
    os.register_at_fork(before=_idle.clear)


def start(memory: str) -> Database:
    """Start a DuckDB instance with this memory limit, which loads no extensions."""
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": memory,
            "async_threads": 0,  # a local file is read sooner than a thread is woken
            "temp_directory": "",
        }
    )
    _hide_progress(db)
    db.execute("SET GLOBAL parquet_metadata_cache = true")
    return db


def _hide_progress(db: Database) -> None:
    # In Jupyter without ipywidgets there is no bar, and DuckDB refuses even to turn it off.
    with suppress(duckdb.InvalidInputException):
        db.execute("SET enable_progress_bar = false")


@contextmanager
def connect(spill: Path, memory: str) -> Iterator[Database]:
    """Yield an empty database, in an instance that nobody else is using.

    Instances are used again, because starting and closing one costs as much as several queries.
    """
    idle = _idle[os.getpid(), memory]
    try:
        instance, uses = idle.pop()
    except IndexError:
        instance, uses = start(memory), 0
    is_kept = False
    try:
        with instance.cursor() as db:
            _hide_progress(db)
            db.execute(f"SET temp_directory = {quoted(spill)}; ATTACH ':memory:' AS work; USE work")
            yield db
        with suppress(duckdb.NotImplementedException):  # one that has spilled keeps its folder
            instance.execute("DETACH work; SET temp_directory = ''; RESET disabled_optimizers")
            is_kept = uses < _MOST_USES and len(idle) < _MOST_IDLE
    finally:
        if is_kept:
            idle.append((instance, uses + 1))
        else:
            instance.close()


class Aside(ThreadPoolExecutor):
    """Runs queries in other threads. One small query cannot keep two cores busy, but two can."""

    def __init__(self, db: Database) -> None:
        super().__init__(max_workers=2)
        self._db = db

    def start(self, work: Callable[[Database], T]) -> Future[T]:
        # Here, since each call in the other thread may have to wait for the interpreter's lock.
        connection = self._db.cursor().execute("USE work")

        def run() -> T:
            with connection:
                return work(connection)

        return self.submit(run)

    @contextmanager
    def meanwhile(self, work: Callable[[Database], object]) -> Iterator[None]:
        """Do some work during a `with` block, and wait for it at the end."""
        working = self.start(work)
        yield
        working.result()

    def rows(self, query: str, **parameters: object) -> Future[list[Row]]:
        return self.start(lambda db: rows(db, query, **parameters))


def plan_briefly(db: Database) -> None:
    """Keep only the optimizers that narrow a plan. For a few rows, no other earns its time.

    It holds for all of the instance's connections, until `connect` takes the instance back.
    """
    known = db.execute("SELECT name FROM duckdb_optimizers()").fetchall()
    others = ",".join(name for (name,) in known if name not in _NARROWING_OPTIMIZERS)
    db.execute(f"SET disabled_optimizers = {quoted(others)}")


@cache
def script(name: str) -> str:
    """Return the text of `sql/NAME.sql`."""
    return (files(__package__) / "sql" / f"{name}.sql").read_text("utf-8")


def rows(db: Database, query: str, **parameters: object) -> list[Row]:
    """Run a query, and return its rows as dicts."""
    result = db.execute(query, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def load(db: Database, table: str, columns: Mapping[str, str], values: Iterable[Any]) -> None:
    """Make a table of tuples. One JSON text goes in far faster than a parameter for each value."""
    picks = (f"row[{i}]::{cast} AS {name}" for i, (name, cast) in enumerate(columns.items(), 1))
    db.execute(
        f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(picks)} "
        """FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS row)""",
        [to_json([tuple(row) for row in values]).decode()],
    )


def with_key_in(keys: Iterable[int]) -> str:
    """Return the SQL, to follow a table's name, that keeps the rows with these keys."""
    return f"SEMI JOIN (SELECT unnest('{list(keys)}'::BIGINT[]) AS key) USING (key)"


def view(name: str, query: str) -> str:
    """Return the SQL that defines a view, without reading its files before a query needs them."""
    return f"CREATE OR REPLACE VIEW {name} WITH (DEFER_BINDING) AS {query};"


def quoted(text: str | Path) -> str:
    """Return text as an SQL string literal."""
    return "'{}'".format(str(text).replace("'", "''"))


def parquet(paths: Iterable[Path]) -> str:
    """Return the SQL that reads these Parquet files as one table."""
    return f"read_parquet([{', '.join(map(quoted, paths))}], hive_partitioning = false)"
