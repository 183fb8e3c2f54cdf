"""What an import must remember, kept in a temporary file so that memory stays flat."""

import pickle
import sqlite3
from collections.abc import Iterator
from itertools import count
from typing import Any, Generic, TypeVar

from backtrail.errors import BacktrailError

T = TypeVar("T")


class Spool:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # no name: private, and gone once it is closed
        self._database.execute("PRAGMA journal_mode = OFF")
        self._tables = count()

    def execute(self, statement: str, *values: bytes | int | None) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise BacktrailError(
                f"The import's temporary file failed: {error}. Free some space, or point TMPDIR "
                "at a larger disk, and import again."
            ) from None

    def table(self, columns: str) -> str:
        name = f"t{next(self._tables)}"
        self.execute(f"CREATE TABLE {name} ({columns})")
        return name

    def close(self) -> None:
        self._database.close()


class DiskMap(Generic[T]):
    """A dict from text, in the order of first insertion."""

    def __init__(self, spool: Spool) -> None:
        self._run, self._table = spool.execute, spool.table("key UNIQUE, value")

    def __setitem__(self, key: str, value: T) -> None:
        statement = (
            f"INSERT INTO {self._table} VALUES (?, ?) "
            "ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        )
        self._run(statement, _encoded(key), pickle.dumps(value))

    def get(self, key: str) -> T | None:
        row = self._run(f"SELECT value FROM {self._table} WHERE key = ?", _encoded(key)).fetchone()
        return _loaded(row[0]) if row else None

    def values(self) -> Iterator[T]:
        rows = self._run(f"SELECT value FROM {self._table} ORDER BY rowid")
        return (_loaded(value) for (value,) in rows)


class DiskGroups(Generic[T]):
    """Items by group, each in the order of arrival."""

    def __init__(self, spool: Spool) -> None:
        self._run = spool.execute
        self._groups = spool.table("name UNIQUE, place")
        self._items = spool.table("name, key, size, value, UNIQUE (name, key)")

    def add(self, group: str, place: str, value: T, key: str = "") -> None:
        """An item with the key of an earlier one in its group is a repeat, and is dropped."""
        name, data = _encoded(group), pickle.dumps(value)
        self._run(f"INSERT OR IGNORE INTO {self._groups} VALUES (?, ?)", name, _encoded(place))
        statement = f"INSERT OR IGNORE INTO {self._items} VALUES (?, ?, ?, ?)"
        self._run(statement, name, _encoded(key) or None, len(data), data)

    def __len__(self) -> int:
        return int(self._run(f"SELECT count(*) FROM {self._groups}").fetchone()[0])

    def groups(self, max_bytes: float) -> Iterator[tuple[str, list[T] | None]]:
        """The place of each group's first item, and its items, or None if they are too large."""
        of_group = f"FROM {self._items} WHERE name = ?"
        for name, place in self._run(f"SELECT name, place FROM {self._groups} ORDER BY rowid"):
            items = None
            if self._run(f"SELECT sum(size) {of_group}", name).fetchone()[0] <= max_bytes:
                rows = self._run(f"SELECT rowid, value {of_group}", name)
                items = [_loaded(value) for _, value in sorted(rows)]
            yield place.decode(errors="surrogatepass"), items


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _loaded(data: bytes) -> Any:
    return pickle.loads(data)  # only ever what this process has just written
