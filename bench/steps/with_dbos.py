"""DBOS: a durable step for the model and one for the tool, on a store that syncs each commit."""

import asyncio
import os
import shutil
import socket
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from dbos import DBOS, DBOSClient, SetWorkflowID
from sqlalchemy import create_engine, make_url, text

from bench.steps import scenarios, workload

_yields = False


@DBOS.step()
def model(done: int, steps: int) -> str | None:
    if _yields:
        time.sleep(0)
    return workload.next_query(done, steps)


@DBOS.step()
def look_up(query: str) -> str:
    return workload.look_up(query)


@DBOS.workflow()
def agent(steps: int) -> int:
    results = []
    while query := model(len(results), steps):
        results.append(look_up(query))
    return len(results)


async def measure(variant: str, yields: bool, folder: Path) -> dict[str, float]:
    """DBOS's sync API, on a thread for each run."""
    global _yields
    _yields = yields
    store = _postgres if variant == "postgres" else _sqlite
    with store(folder) as (url, size_query), ThreadPoolExecutor(scenarios.AT_ONCE) as threads:
        in_thread = partial(asyncio.get_running_loop().run_in_executor, threads)
        DBOS(
            config={
                "name": "bench",
                "system_database_url": url,
                "log_level": "ERROR",
                "enable_otlp": False,
            }
        )
        await in_thread(DBOS.launch)

        def run(run_id: str, steps: int) -> int:
            with SetWorkflowID(run_id):
                return agent(steps)

        def load(run_id: str) -> int:
            client = DBOSClient(system_database_url=url)
            outputs = [step["output"] for step in client.list_workflow_steps(run_id)]
            client.destroy()
            return sum(len(output or "") == workload.RESULT_CHARS for output in outputs)

        def stored_bytes() -> int:
            address = make_url(url.replace("postgresql:", "postgresql+psycopg:"))
            with create_engine(address).connect() as database:
                return database.scalar(text(size_query))

        contender = scenarios.Contender(*(partial(in_thread, f) for f in (run, load, stored_bytes)))
        try:
            return await scenarios.measure(contender, longest=0)
        finally:
            DBOS.destroy()


@contextmanager
def _sqlite(folder: Path) -> Iterator[tuple[str, str]]:
    with closing(sqlite3.connect(folder / "dbos.db")) as database:
        database.execute("PRAGMA journal_mode=WAL")  # faster, and it still syncs each commit
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    yield f"sqlite:///{folder}/dbos.db", size


@contextmanager
def _postgres(folder: Path) -> Iterator[tuple[str, str]]:
    """Stock settings, so fsync and synchronous_commit are on."""
    search = os.pathsep.join(
        map(str, [os.environ["PATH"], *Path("/usr/lib").glob("postgresql/*/bin")])
    )
    if not (pg_ctl := shutil.which("pg_ctl", path=search)):
        raise SystemExit("PostgreSQL is not installed. Install it, or leave dbos:postgres out.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    if user:
        shutil.chown(folder, user)

    def control(*arguments: str) -> None:
        command = [pg_ctl, "--pgdata=data", "--silent", *arguments]
        subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

    control("initdb", "-o", "-U bench -A trust -E UTF8 --no-locale")
    control("start", "--log=server.log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
    try:
        yield f"postgresql://bench@127.0.0.1:{port}/postgres", "SELECT pg_database_size('postgres')"
    finally:
        control("stop", "--mode=fast")
