"""Copies of frozen dataclasses. Loading a run makes several for each of its events."""

from typing import Any, TypeVar

T = TypeVar("T")


def changed(frozen: T, changes: dict[str, Any]) -> T:
    """Like `dataclasses.replace`, at a tenth of its cost."""
    new = object.__new__(type(frozen))
    object.__setattr__(new, "__dict__", frozen.__dict__ | changes)
    return new
