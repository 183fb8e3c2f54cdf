"""What an import must remember, kept in temporary files so that memory stays flat.

Only what this process has just written is ever unpickled.
"""

import io
import pickle
import sqlite3
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count, groupby
from operator import itemgetter
from tempfile import TemporaryFile
from typing import IO, Any, Generic, TypeVar

from backtrail.errors import BacktrailError

T = TypeVar("T")

_BUFFER, _CHUNK = 2**16, 2**20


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

    def write(self, data: bytes) -> tuple[int, int]:
        """Store the bytes, and return their start and size."""
        try:
            if not self._is_at_end:
                self._values.seek(self._end)
                self._is_at_end = True
            size = self._values.write(data)
        except OSError as error:
            raise _out_of_space(error) from None
        self._end += size
        return self._end - size, size

    def put(self, value: object) -> tuple[int, int]:
        """Store a value, and return what `load` needs to find it."""
        return self.write(pickle.dumps(value))

    def load(self, start: int, size: int) -> Any:
        return pickle.loads(self.read(start, size))

    def read(self, start: int, size: int) -> bytes:
        self._is_at_end = False
        try:
            self._values.seek(start)
        except OSError as error:  # seeking writes out what was buffered
            raise _out_of_space(error) from None
        return self._values.read(size)


@contextmanager
def open_spool() -> Iterator[Spool]:
    """Yield an empty spool, which is deleted afterwards."""
    # Neither has a name: they are private, and gone once closed.
    with closing(sqlite3.connect("")) as index, TemporaryFile(buffering=_BUFFER) as values:
        index.execute("PRAGMA journal_mode = OFF")
        yield Spool(index, values)


class DiskMap(Generic[T]):
    """A dict of small values on disk, with text keys in the order of first insertion."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._table = spool, spool.table("key UNIQUE, value")
        self._is_empty = True

    def __setitem__(self, key: str, value: T) -> None:
        statement = (
            f"INSERT INTO {self._table} VALUES (?, ?) "
            "ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        )
        self._spool.execute(statement, _encoded(key), pickle.dumps(value))
        self._is_empty = False

    def add(self, key: str, value: T) -> bool:
        """Set a key unless it is there, and return whether it was new."""
        statement = f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?)"
        self._is_empty = False
        return self._spool.execute(statement, _encoded(key), pickle.dumps(value)).rowcount > 0

    def get(self, key: str) -> T | None:
        if self._is_empty:
            return None
        statement = f"SELECT value FROM {self._table} WHERE key = ?"
        row = self._spool.execute(statement, _encoded(key)).fetchone()
        return pickle.loads(row[0]) if row else None

    def values(self) -> Iterator[T]:
        rows = self._spool.execute(f"SELECT value FROM {self._table} ORDER BY rowid")
        return (pickle.loads(value) for (value,) in rows)


class DiskGroups(Generic[T]):
    """Lists of items on disk, by group, each in the order of arrival."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._chunks = spool.table("name, place, file, start, size")
        # A group's items mostly come together, so they are stored and indexed together.
        self._latest: tuple[str, str, str] | None = None
        self._begin_chunk()

    def add(self, group: str, place: str, file: str, value: T, key: Hashable = "") -> None:
        """An item with the key of an earlier one in its group is a repeat, and is dropped."""
        if not self._latest or self._latest[0] != group or self._chunk.tell() > _CHUNK:
            self._store_chunk()
            self._latest = group, place, file
        end = self._chunk.tell()
        try:
            self._pickler.dump((key, value))
        except RecursionError:  # the pickler now refers to values that it has not written
            self._chunk.truncate(end)
            self._store_chunk()
            raise

    def __len__(self) -> int:
        self._store_chunk()
        query = f"SELECT count(DISTINCT name) FROM {self._chunks}"
        return int(self._spool.execute(query).fetchone()[0])

    def groups(self, max_bytes: float) -> Iterator[tuple[str, str, list[T] | None]]:
        """Yield the place and file of each group's start, and its items, or None if too large."""
        self._store_chunk()
        query = (
            "SELECT min(start) OVER (PARTITION BY name), place, file, start, size "
            f"FROM {self._chunks} ORDER BY 1, start"
        )
        for _, group in groupby(self._spool.execute(query), itemgetter(0)):
            rows = list(group)
            place, file = (text.decode(errors="surrogatepass") for text in rows[0][1:3])
            yield place, file, self._items(rows, max_bytes)

    def _items(self, rows: Iterable[Any], room: float) -> list[T] | None:
        items, seen = [], set()
        for *_, offset, size in rows:
            chunk = io.BytesIO(self._spool.read(offset, size))
            unpickler = pickle.Unpickler(chunk)
            while (start := chunk.tell()) < size:
                key, item = unpickler.load()
                if not key or key not in seen:
                    seen.add(key)
                    if (room := room - (chunk.tell() - start)) < 0:
                        return None
                    items.append(item)
        return items

    def _begin_chunk(self) -> None:
        # One pickler for a chunk writes each field's name once, which also makes it quick to read.
        self._chunk = io.BytesIO()
        self._pickler = pickle.Pickler(self._chunk)

    def _store_chunk(self) -> None:
        if self._latest and (data := self._chunk.getvalue()):
            row: list[bytes | int] = [*map(_encoded, self._latest), *self._spool.write(data)]
            self._spool.execute(f"INSERT INTO {self._chunks} VALUES (?, ?, ?, ?, ?)", *row)
        self._latest = None
        self._begin_chunk()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _out_of_space(error: Exception) -> BacktrailError:
    return BacktrailError(
        f"The import's temporary file failed: {error}. Free some space, or point TMPDIR "
        "at a larger disk, and import again."
    )
