"""The cache on disk: immutable files, and one manifest that names them.

Invariants:
- Replacing the manifest is the only change that counts. It holds the log position together with
  the files made up to it, so a kill at any point loses nothing and doubles nothing.
- One process at a time holds the lock, and only it replaces the manifest or deletes a file.
- A reader takes a lease under that lock. No file that a live lease names is deleted.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import Field, ValidationError

from backtrail.events.base import Record

FACT_TABLES = ("runs", "calls", "signals", "attention")
"""Rows that follow from one run's events. A run with new events gets new rows and a new key."""
DERIVED_TABLES = ("signatures", "replaced", *FACT_TABLES)


class Segment(Record):
    """The Parquet files made from a range of batches, one file for each table."""

    name: str = Field(default_factory=lambda: uuid4().hex)
    first_batch: int
    last_batch: int
    events: int

    def file(self, table: str) -> str:
        return f"{self.name}.{table}.parquet"


class Cursor(Record):
    """How far one partition has been read."""

    seq: int = 0
    checksum: int | None = None
    """The CRC of the commit at `seq`. It reveals a restored log that has grown differently."""


class Compared(Record):
    """The files that come from comparing runs with each other."""

    findings: str
    lessons: str


class Manifest(Record):
    """The list of the cache's files, and the log position that they reach."""

    source: str
    """The log's identity, and the versions of the cache format and the signature rules."""
    cursors: tuple[Cursor, ...]
    segments: tuple[Segment, ...] = ()
    """The segments of the derived tables."""
    event_segments: tuple[Segment, ...] = ()
    """The events' segments are merged apart: they are far larger, and no report reads them."""
    families: str | None = None
    """The file of clustered signatures. None while there are signatures that it lacks."""
    effects: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By agent and tool, the effect that its calls have on record."""
    compared: Compared | None = None
    """None if no run can be compared."""
    comparison_is_due: bool = False
    """Ended runs or `effects` have changed since the runs were compared."""
    unreadable: int = 0
    files: dict[str, int] = Field(default_factory=dict)
    """The size of each file."""


class Store:
    """The cache's folder, with its manifest, lock and leases."""

    def __init__(self, folder: Path) -> None:
        self.data = folder / "data"
        self._leases = folder / "leases"
        self._manifest = folder / "manifest.json"
        self._lock = folder / "lock"

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        for folder in (self._lock.parent, self.data, self._leases):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        while not (lock := _try_lock(self._lock)):  # noqa: ASYNC110 - another process has it
            await asyncio.sleep(0.005)
        try:
            yield
        finally:
            lock.release()

    def read(self) -> Manifest | None:
        """Return the manifest, or None unless it and all its files are there and whole."""
        with suppress(OSError, ValidationError):
            manifest = Manifest.model_validate_json(self._manifest.read_bytes())
            if manifest.files == self._sizes(manifest):
                return manifest
        return None

    def publish(self, manifest: Manifest) -> Manifest:
        manifest = manifest.model_copy(update={"files": self._sizes(manifest)})
        draft = self._manifest.with_suffix(".draft")
        draft.write_text(manifest.model_dump_json(), "utf-8")
        draft.replace(self._manifest)
        return manifest

    @contextmanager
    def lease(self, manifest: Manifest) -> Iterator[Path]:
        """Keep the manifest's files on disk. Yields a scratch folder."""
        folder = self._leases / uuid4().hex
        folder.mkdir()
        try:
            with FileLock(folder / "lock", thread_local=False):
                (folder / "files").write_text("\n".join(manifest.files), "utf-8")
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep(self, manifest: Manifest) -> None:
        """Delete what compaction replaced, and what a killed process left behind."""
        wanted = set(manifest.files)
        for folder in self._leases.iterdir():
            with suppress(FileNotFoundError):  # its reader has just finished
                if lock := _try_lock(folder / "lock"):
                    lock.release()
                    shutil.rmtree(folder, ignore_errors=True)
                else:
                    wanted.update((folder / "files").read_text("utf-8").split())
        for path in self.data.iterdir():
            if path.name not in wanted:
                path.unlink(missing_ok=True)

    def _sizes(self, manifest: Manifest) -> dict[str, int]:
        names = [each.file(table) for each in manifest.segments for table in DERIVED_TABLES]
        names += [each.file("events") for each in manifest.event_segments]
        if manifest.families:
            names.append(manifest.families)
        if manifest.compared:
            names += manifest.compared.findings, manifest.compared.lessons
        return {name: (self.data / name).stat().st_size for name in names}


def _try_lock(path: Path) -> BaseFileLock | None:
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
