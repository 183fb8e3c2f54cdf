"""Runs a user's SELECT in a process of its own, which can read the cache and nothing else."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from backtrail.errors import InvalidInput
from backtrail.projections.analytics.database import Database, start

MAX_ROWS = 1_000_000
MAX_RESULT_BYTES = 256 * 2**20
_MEMORY = "1GB"
_PROCESS_BYTES = 4 * 2**30  # DuckDB's own limit does not cover every allocation


class QueryError(InvalidInput):
    """A user's query was refused, failed, or passed a limit."""


class Table(NamedTuple):
    """The columns and rows that a query returned."""

    columns: list[str]
    rows: list[list[Any]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Sandbox:
    """A process that starts at once, so as to be ready when its one query comes."""

    def __init__(self) -> None:
        self._starting = _spawn()

    async def query(self, query: str, setup: str, files: Sequence[Path], seconds: float) -> Table:
        request = {"query": query, "setup": setup, "files": [*map(str, files)], "seconds": seconds}
        if (await self._starting).returncode is not None:  # something ended it while it waited
            self._starting = _spawn()
        process = await self._starting
        try:
            async with asyncio.timeout(seconds):
                answer, problem = await process.communicate(json.dumps(request).encode())
        except TimeoutError:
            raise QueryError(
                f"The query was stopped after {seconds:g} s. Narrow it, or raise the timeout."
            ) from None
        if process.returncode:
            reason = problem.decode(errors="replace").strip()[-2000:]
            raise QueryError(reason or "The query crashed, probably for lack of memory. Narrow it.")
        columns, *rows = await asyncio.to_thread(lambda: [*map(json.loads, answer.splitlines())])
        return Table(columns, rows)

    async def aclose(self) -> None:
        process = await self._starting
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _spawn() -> asyncio.Task[Process]:
    # -P: a duckdb.py or json.py in the current folder must not be imported.
    command = sys.executable, "-P", "-m", __name__
    return asyncio.create_task(
        asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    )


def _serve(db: Database, query: str, setup: str, files: list[str], seconds: float) -> None:
    if sys.platform == "linux":
        import resource

        [(threads,)] = db.execute("SELECT current_setting('threads')").fetchall()
        # The CPU limit ends a query whose parent was killed.
        limits = {
            resource.RLIMIT_DATA: _PROCESS_BYTES,
            resource.RLIMIT_CPU: (seconds + 5) * threads,
        }
        for kind, limit in limits.items():
            with suppress(ValueError, OverflowError):  # a lower limit is already in force
                resource.setrlimit(kind, (int(limit), int(limit)))
    db.execute(setup)
    db.execute("SET allowed_paths = ?", [files])
    db.execute("SET enable_external_access = false; SET lock_configuration = true")
    statements = db.extract_statements(query)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        found = ", ".join(statement.type.name for statement in statements) or "nothing"
        raise QueryError(f"Expected one SELECT, and found {found}. The tables are read-only.")
    _print_rows(db.execute(statements[0]))


def _print_rows(result: Database) -> None:
    names: dict[str, None] = {}
    for name, *_ in result.description:
        while name in names:
            name += "_"
        names[name] = None
    is_json = [str(column[1]) == "JSON" for column in result.description]
    print(json.dumps(list(names)))
    count = size = 0
    while rows := result.fetchmany(100):
        for row in rows:
            cells = [
                json.loads(cell) if parse and cell else cell
                for cell, parse in zip(row, is_json, strict=True)
            ]
            size += sys.stdout.write(json.dumps(cells, default=_plain) + "\n")
        count += len(rows)
        if count > MAX_ROWS or size > MAX_RESULT_BYTES:
            raise QueryError(
                f"The result is over the limit of {MAX_ROWS:,} rows or "
                f"{MAX_RESULT_BYTES >> 20} MiB. Add a LIMIT, or aggregate."
            )


def _plain(value: object) -> object:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, Decimal) else str(value)


if __name__ == "__main__":
    try:
        _serve(start(_MEMORY), **json.load(sys.stdin))
    except (duckdb.OutOfMemoryException, MemoryError):
        sys.exit(f"The query needs over {_MEMORY} of memory. Narrow it.")
    except duckdb.PermissionException:
        sys.exit("A query can read events, runs, calls, failures and modes, but no file or URL.")
    except (duckdb.Error, ValueError, TypeError, RecursionError) as error:
        sys.exit(str(error))
    sys.stdout.flush()
    os._exit(0)  # the caller waits for the end, and an orderly one takes as long as a query
