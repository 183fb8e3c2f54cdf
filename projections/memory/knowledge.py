"""Resolved failure modes, as entries that an agent can recall."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from backtrail.projections.memory.embedding import Embedder
from backtrail.projections.memory.results import KnownFix
from backtrail.projections.memory.search import Vectors, embed
from backtrail.projections.report.model import ModeReport


class Entry(NamedTuple):
    """A known fix, with the agents that may recall it and the vectors that find it."""

    agents: list[str]
    resolved_at: float
    fix: KnownFix
    vectors: Vectors


def entries(modes: Iterable[ModeReport], embedder: Embedder) -> Iterator[Entry]:
    """Yield an entry for each resolved mode that has a cause or a fix noted."""
    for mode in modes:
        if mode.status == "resolved" and mode.resolution and (mode.cause or mode.fix):
            # All of an agent's users share the entry. Its title comes from one user's error, so it
            # helps to find the entry, but is never shown.
            problem = f"{mode.tool or 'the run'} failed ({mode.kind})"
            yield Entry(
                mode.agents,
                mode.resolution.at.timestamp(),
                KnownFix(mode=mode.id, problem=problem, cause=mode.cause, fix=mode.fix),
                embed(embedder, [text for text in (mode.title, mode.cause, mode.fix) if text]),
            )
