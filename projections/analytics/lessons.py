"""Learns from a sample of each agent's successful runs which differences in writes are harmless.

What each entry of a sample teaches is stored, so a run that joins it is the only one to be read.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from pydantic_core import from_json, to_json

from backtrail.projections.analytics.database import Database
from backtrail.projections.analytics.run_writes import RunWrites, read_writes
from backtrail.projections.findings.effects import Effects
from backtrail.projections.findings.writes import Lesson, Variation, harmless_variations, lesson

_Taught: TypeAlias = dict[str, list[str]]
"""Lessons as JSON, and the entries that teach them. Most teach the same, which is parsed once."""


def learn(
    db: Database,
    samples: Mapping[str, Sequence[str]],
    effects: Effects,
    earlier: Path | None,
    path: Path,
) -> dict[str, frozenset[Variation]]:
    """Return what is harmless for each agent. Stores the lessons, reusing the `earlier` file's."""
    known: dict[str, _Taught] = from_json(earlier.read_bytes()) if earlier else {}
    # Which expected calls count depends on the tools' effects.
    bases = {agent: to_json([agent, effects.recorded.get(agent)]).decode() for agent in samples}
    texts = {
        (agent, keys): text
        for agent in samples
        for text, entries in known.get(bases[agent], {}).items()
        for keys in entries
    }
    new = [
        (agent, keys) for agent in samples for keys in samples[agent] if (agent, keys) not in texts
    ]
    runs = read_writes(db, {int(key) for _, keys in new for key in keys.split()}, effects)
    for agent, keys in new:
        texts[agent, keys] = _taught(*(runs[int(key)] for key in keys.split()))
    taught: dict[str, _Taught] = {agent: {} for agent in samples}
    for agent, sample in samples.items():
        for keys in sample:
            taught[agent].setdefault(texts[agent, keys], []).append(keys)
    path.write_bytes(to_json({bases[agent]: own for agent, own in taught.items()}))
    return {agent: harmless_variations(_counted(own)) for agent, own in taught.items()}


def _taught(run: RunWrites, other: RunWrites | None = None) -> str:
    """Return the lessons as JSON."""
    if other is None:
        return to_json([lesson(run.made, run.expected or [])]).decode()
    return to_json([lesson(run.made, other.made), lesson(other.made, run.made)]).decode()


def _counted(taught: _Taught) -> Counter[Lesson]:
    lessons: Counter[Lesson] = Counter()
    for text, entries in taught.items():
        for seen, chances in from_json(text):
            variations = tuple(Variation(tool, how, tuple(path)) for tool, how, path in seen)
            lessons[Lesson(variations, tuple(map(tuple, chances)))] += len(entries)
    return lessons
