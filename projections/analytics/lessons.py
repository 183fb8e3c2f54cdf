"""Learns from a sample of each agent's successful runs which differences in writes are harmless.

What each entry of a sample teaches is stored, so a run that joins it is the only one to be read.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic_core import from_json, to_json

from backtrail.projections.analytics.database import Database
from backtrail.projections.analytics.run_writes import RunWrites, read_writes
from backtrail.projections.findings.effects import Effects
from backtrail.projections.findings.writes import Lesson, Variation, harmless_variations, lesson


def learn(
    db: Database,
    samples: Mapping[str, Sequence[str]],
    effects: Effects,
    earlier: Path | None,
    path: Path,
) -> dict[str, frozenset[Variation]]:
    """Return what is harmless for each agent. Stores the lessons, reusing the `earlier` file's."""
    known = from_json(earlier.read_bytes()) if earlier else {}
    # Which expected calls count depends on the tools' effects.
    bases = {agent: to_json([agent, effects.recorded.get(agent)]).decode() for agent in samples}
    taught = {
        agent: {keys: known.get(bases[agent], {}).get(keys) for keys in sample}
        for agent, sample in samples.items()
    }
    new = [(own, keys) for own in taught.values() for keys, text in own.items() if not text]
    runs = read_writes(db, {int(key) for _, keys in new for key in keys.split()}, effects)
    for own, keys in new:
        own[keys] = _taught(*(runs[int(key)] for key in keys.split()))
    path.write_bytes(to_json({bases[agent]: own for agent, own in taught.items()}))
    return {agent: harmless_variations(_counted(own.values())) for agent, own in taught.items()}


def _taught(run: RunWrites, other: RunWrites | None = None) -> str:
    """Return the lessons as JSON. Most entries teach the same, which is then parsed once."""
    if other is None:
        return to_json([lesson(run.made, run.expected or [])]).decode()
    return to_json([lesson(run.made, other.made), lesson(other.made, run.made)]).decode()


def _counted(texts: Iterable[str]) -> Counter[Lesson]:
    lessons: Counter[Lesson] = Counter()
    for text, times in Counter(texts).items():
        for seen, chances in from_json(text):
            variations = tuple(Variation(tool, how, tuple(path)) for tool, how, path in seen)
            lessons[Lesson(variations, tuple(map(tuple, chances)))] += times
    return lessons
