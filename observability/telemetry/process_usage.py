"""Measures this process's memory and child processes."""

from typing import NamedTuple

import psutil


class Footprint(NamedTuple):
    """A process's resident memory in bytes, and its number of descendants."""

    memory: int
    children: int


def footprint() -> Footprint:
    """Measure this process now."""
    process = psutil.Process()
    return Footprint(process.memory_info().rss, len(process.children(recursive=True)))
