"""An immutable sequence that grows in constant time."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar, overload

T = TypeVar("T")


class Chain(Sequence[T]):
    """Versions share one list, and each sees only its own prefix of it.

    The newest item stays outside that list, so replacing it copies nothing.
    """

    __slots__ = ("_count", "_last", "_shared")

    def __init__(self, shared: list[T] | None = None, count: int = 0, last: tuple[T, ...] = ()):
        self._shared = shared or []
        self._count = count
        self._last = last

    def appended(self, item: T) -> "Chain[T]":
        shared, count = self._shared, self._count
        if count == 0 or len(shared) != count:
            shared = shared[:count]  # another version has grown it, or may
        shared += self._last
        return Chain(shared, len(shared), (item,))

    def replaced(self, index: int, item: T) -> "Chain[T]":
        if index == self._count:
            return Chain(self._shared, self._count, (item,))
        items = self._shared[: self._count]
        items[index] = item
        return Chain(items, self._count, self._last)

    def __len__(self) -> int:
        return self._count + len(self._last)

    def __iter__(self) -> Iterator[T]:
        return chain(islice(self._shared, self._count), self._last)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        count, shared, last = self._count, self._shared, self._last
        if last and index in (-1, count):
            return last[0]
        try:
            at = range(count + len(last))[index]
        except IndexError:
            raise IndexError(f"index {index} is out of range for {len(self)} steps") from None
        if isinstance(at, int):
            return last[0] if at == count else shared[at]
        if at.step != 1:
            return [self[each] for each in at]
        return shared[at.start : min(at.stop, count)] + ([last[0]] if count in at else [])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chain | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))
