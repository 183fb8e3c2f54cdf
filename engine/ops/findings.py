"""What a check of `backtrail doctor` gives."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from backtrail.events.base import Record

Problem: TypeAlias = tuple[str, str]
"""What is wrong, and its fix."""


class Finding(Record):
    """The result of one check, with the fix if it needs one."""

    check: str
    status: Literal["ok", "unknown", "problem"]
    """`unknown`: it cannot be seen from here."""
    detail: str
    fix: str = ""
    runs: tuple[str, ...] = ()


def problems_or_ok(check: str, fine: str, problems: Iterable[Problem]) -> list[Finding]:
    """Return a finding for each problem, or if there is none, one that says `fine`."""
    found = [Finding(check=check, status="problem", detail=why, fix=fix) for why, fix in problems]
    return found or [Finding(check=check, status="ok", detail=fine)]
