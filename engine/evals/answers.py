"""Finds the recorded result of a call. Pure.

A result holds for the world as it was then. So a read is answered by a run that had made the same
writes, or by the original if the writes that differ are about something else.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from backtrail.engine.evals.calls import Entry
from backtrail.events import Json, Observation

_FROM_PEOPLE = "Rejected", "NoAnswer"


class Found(NamedTuple):
    """A recorded result that answers a call."""

    result: Observation
    is_repeat: bool = False
    """It has answered this call before, so its change to the working data must not count again."""
    is_exact: bool = True
    """False if it was recorded after other writes."""


class Answers:
    """The results in one run's record, by call."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.by_call: dict[Hashable, list[tuple[Entry, Observation]]] = defaultdict(list)
        for entry in entries:
            if entry.result and _came_from_outside(entry.result):
                self.by_call[entry.key].append((entry, entry.result))


def find(
    call: Entry, earlier: Sequence[Entry], original: Answers, twins: Sequence[Answers]
) -> Found | None:
    """Return the result of a call that comes after the `earlier` ones, if the record has one."""
    same = [entry for entry in earlier if entry.key == call.key]
    own = original.by_call.get(call.key, [])
    if call.writes and len(same) < len(own):
        return Found(own[len(same)][1])
    repeats = sum(entry.before == call.before for entry in same)
    for record in (original, *twins):
        recorded = record.by_call.get(call.key, ())
        results = [result for entry, result in recorded if entry.before == call.before]
        if repeats < len(results):
            return Found(results[repeats])
        if results and not (call.writes and results[-1].write_outcome == "made"):
            return Found(results[-1], is_repeat=True)
    if call.writes:
        return None
    writes = {entry.key: entry for entry in (*original.entries, *earlier) if entry.made}
    for entry, result in sorted(own, key=lambda pair: len(pair[0].before ^ call.before)):
        if all(_is_unrelated(writes[key], entry) for key, _ in entry.before ^ call.before):
            return Found(result, is_repeat=bool(same), is_exact=False)
    return None


def _came_from_outside(result: Observation) -> bool:
    """The engine's own refusals are left out: today's agent makes its own."""
    error = result.error
    if result.source != "engine" or error is None:
        return True
    return error.layer == "tool" or error.type in _FROM_PEOPLE


def _is_unrelated(write: Entry, read: Entry) -> bool:
    """Whether both name what they are about, and the read shows nothing that the write names."""
    written, asked = set(_values(write.action.args)), set(_values(read.action.args))
    shown = set(_values(read.result.output if read.result else None))
    texts = {each for each in _scalars(write.action.args) if isinstance(each, str) and each}
    mentioned = any(text.casefold() in each for text in texts for each in shown)
    return bool(written and asked) and written.isdisjoint(asked) and not mentioned


def _values(value: Json) -> Iterator[str]:
    return (str(each).casefold() for each in _scalars(value))


def _scalars(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None:
        yield value
