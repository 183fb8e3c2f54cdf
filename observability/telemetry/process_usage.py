"""How much this process holds."""

from typing import NamedTuple

import psutil


class Footprint(NamedTuple):
    memory: int
    children: int


def footprint() -> Footprint:
    process = psutil.Process()
    return Footprint(process.memory_info().rss, len(process.children(recursive=True)))
