"""Caches what was computed from a history, so that the next turn adds only what is new."""

from collections.abc import Sequence
from operator import is_
from typing import Generic, TypeVar
from weakref import ref

T = TypeVar("T")


class Carried(Generic[T]):
    """Caches a value that was computed from the first items of a growing sequence.

    A value is kept for as long as the last item that it covers, and must not refer to that item.
    Items are immutable, so that very object stands for all those before it. `basis` holds whatever
    else the value was made from. With nothing kept, as after a restart, the caller starts afresh.
    """

    def __init__(self) -> None:
        self._kept: dict[int, tuple[object, tuple[object, ...], T]] = {}

    def take(
        self, items: Sequence[object], basis: tuple[object, ...], within: int | None = 2
    ) -> tuple[int, T] | None:
        """Remove the cached value and return it, after the number of items that it covers.

        It is looked for `within` so many of the last items, or with None among them all.
        """
        for count in range(len(items), 0, -1)[:within]:
            kept = self._kept.pop(id(items[count - 1]), None)
            if kept and all(map(is_, kept[1], basis)):
                return count, kept[2]
        return None

    def keep(self, items: Sequence[object], basis: tuple[object, ...], value: T) -> None:
        if items:
            key = id(last := items[-1])
            self._kept[key] = ref(last, lambda _: self._kept.pop(key, None)), basis, value
