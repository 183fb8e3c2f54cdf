"""The peers' stores, each new, on loopback, and syncing every commit."""

import os
import shutil
import socket
import sqlite3
import subprocess
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple


class NotInstalled(Exception):
    pass


class Database(NamedTuple):
    url: str
    stored_bytes: Callable[[], Awaitable[int]]


def program(name: str, package: str, *folders: Path) -> str:
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *map(str, folders)])):
        return found
    raise NotInstalled(f"`{name}` is not on PATH. It comes with {package}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def sqlite_bytes(path: Path) -> int:
    with closing(sqlite3.connect(path, timeout=30)) as database:
        return database.execute(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()[0]


@contextmanager
def sqlite(folder: Path) -> Iterator[Database]:
    path = folder / "peer.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")  # faster, and it still syncs each commit
    yield Database(f"sqlite:///{path}", partial(sqlite_bytes, path))


@contextmanager
def postgres(folder: Path) -> Iterator[Database]:
    """Stock settings, so fsync and synchronous_commit are on. Its own log is not counted."""
    import psycopg

    pg_ctl = program("pg_ctl", "PostgreSQL", *Path("/usr/lib").glob("postgresql/*/bin"))
    port = free_port()
    url = f"postgresql://bench@127.0.0.1:{port}/postgres"
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    if user:
        shutil.chown(folder, user)

    def control(*arguments: str) -> None:
        command = [pg_ctl, "--pgdata=data", "--silent", *arguments]
        subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

    async def stored_bytes() -> int:
        with psycopg.connect(url) as database:
            return database.execute("SELECT pg_database_size('postgres')").fetchone()[0]

    control("initdb", "-o", "-U bench -A trust -E UTF8 --no-locale")
    control("start", "--log=server.log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
    try:
        yield Database(url, stored_bytes)
    finally:
        control("stop", "--mode=fast")


DATABASES = {"postgres": postgres, "sqlite": sqlite}
