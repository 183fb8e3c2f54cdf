"""What an import must remember, kept in temporary files so that memory stays flat."""

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from tempfile import TemporaryFile
from typing import IO, Any, Generic, TypeVar

from backtrail.errors import BacktrailError

T = TypeVar("T")

_BUFFER = 2**16


class Spool:
    """Stores values in a temporary file. SQLite, which is slow with large ones, indexes them."""

    def __init__(self, index: sqlite3.Connection, values: IO[bytes]) -> None:
        self._index, self._values = index, values
        self._tables = count()
        self._end = 0
        self._is_at_end = True

    def execute(self, statement: str, *values: bytes | int | None) -> sqlite3.Cursor:
        try:
            return self._index.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise _out_of_space(error) from None

    def table(self, columns: str) -> str:
        name = f"t{next(self._tables)}"
        self.execute(f"CREATE TABLE {name} ({columns})")
        return name

    def put(self, value: object) -> tuple[int, int]:
        """The start and the size of the stored value."""
        try:
            if not self._is_at_end:
                self._values.seek(self._end)
                self._is_at_end = True
            size = self._values.write(pickle.dumps(value))
        except OSError as error:
            raise _out_of_space(error) from None
        self._end += size
        return self._end - size, size

    def load(self, start: int, size: int) -> Any:
        self._is_at_end = False
        try:
            self._values.seek(start)
        except OSError as error:  # seeking writes out what was buffered
            raise _out_of_space(error) from None
        return pickle.loads(self._values.read(size))  # only what this process has just written


@contextmanager
def open_spool() -> Iterator[Spool]:
    """Yield an empty spool, which is deleted afterwards."""
    # Neither has a name: they are private, and gone once closed.
    with closing(sqlite3.connect("")) as index, TemporaryFile(buffering=_BUFFER) as values:
        index.execute("PRAGMA journal_mode = OFF")
        yield Spool(index, values)


class DiskMap(Generic[T]):
    """A dict on disk, with text keys in the order of first insertion."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._table = spool, spool.table("key UNIQUE, start, size")

    def __setitem__(self, key: str, value: T) -> None:
        statement = (
            f"INSERT INTO {self._table} VALUES (?, ?, ?) "
            "ON CONFLICT (key) DO UPDATE SET start = excluded.start, size = excluded.size"
        )
        self._spool.execute(statement, _encoded(key), *self._spool.put(value))

    def get(self, key: str) -> T | None:
        statement = f"SELECT start, size FROM {self._table} WHERE key = ?"
        row = self._spool.execute(statement, _encoded(key)).fetchone()
        return self._spool.load(*row) if row else None

    def values(self) -> Iterator[T]:
        rows = self._spool.execute(f"SELECT start, size FROM {self._table} ORDER BY rowid")
        return (self._spool.load(*row) for row in rows)


class DiskGroups(Generic[T]):
    """Lists of items on disk, by group, each in the order of arrival."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._groups = spool.table("name UNIQUE, place")
        self._items = spool.table("number, key, start, size, UNIQUE (number, key)")
        self._latest: tuple[str, int] | None = None

    def add(self, group: str, place: str, value: T, key: str = "") -> None:
        """An item with the key of an earlier one in its group is a repeat, and is dropped."""
        statement = f"INSERT OR IGNORE INTO {self._items} VALUES (?, ?, ?, ?)"
        number = self._number(group, place)
        self._spool.execute(statement, number, _encoded(key) or None, *self._spool.put(value))

    def __len__(self) -> int:
        return int(self._spool.execute(f"SELECT count(*) FROM {self._groups}").fetchone()[0])

    def groups(self, max_bytes: float) -> Iterator[tuple[str, list[T] | None]]:
        """The place of each group's first item, and its items, or None if they are too large."""
        run = self._spool.execute
        of_group = f"FROM {self._items} WHERE number = ?"
        for number, place in run(f"SELECT rowid, place FROM {self._groups} ORDER BY rowid"):
            items = None
            if run(f"SELECT sum(size) {of_group}", number).fetchone()[0] <= max_bytes:
                rows = sorted(run(f"SELECT start, size {of_group}", number))
                items = [self._spool.load(*row) for row in rows]
            yield place.decode(errors="surrogatepass"), items

    def _number(self, group: str, place: str) -> int:
        """Groups are numbered as they come, so the index of items mostly grows at its end."""
        if not self._latest or self._latest[0] != group:
            run, name = self._spool.execute, _encoded(group)
            run(f"INSERT OR IGNORE INTO {self._groups} VALUES (?, ?)", name, _encoded(place))
            [number] = run(f"SELECT rowid FROM {self._groups} WHERE name = ?", name).fetchone()
            self._latest = group, number
        return self._latest[1]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _out_of_space(error: Exception) -> BacktrailError:
    return BacktrailError(
        f"The import's temporary file failed: {error}. Free some space, or point TMPDIR "
        "at a larger disk, and import again."
    )
