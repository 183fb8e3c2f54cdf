"""Request logs. Each request repeats its conversation so far, so only the last one is a run."""

from collections.abc import Iterator
from itertools import count
from typing import TypeAlias

from backtrail.engine.importers.fields import fingerprint
from backtrail.engine.importers.spool import DiskMap, Spool
from backtrail.engine.importers.summary import ImportSummary
from backtrail.engine.importers.transcript import Reply, Said, Transcript
from backtrail.events import Json, Usage

_Prefix: TypeAlias = tuple[str, Reply | None]
"""A hash of a conversation up to some point, with the reply that ends there."""


class Exchanges:
    """Collects logged requests, and yields the last one of each conversation."""

    def __init__(self, spool: Spool, summary: ImportSummary, keeps_bodies: bool) -> None:
        """`keeps_bodies` is for options that name a field, which may be anywhere in a record."""
        self._keeps_bodies = keeps_bodies
        self._spool, self._summary = spool, summary
        self._numbers = count()
        self._held = DiskMap[tuple[str, tuple[int, int]]](spool)
        """For each request, the hash by which a later one may continue it, and where it is."""
        self._continued = DiskMap[bool](spool)
        self._responses = DiskMap[tuple[Json, float | None, str, float | None]](spool)

    def add(self, place: str, transcript: Transcript) -> None:
        prefixes = list(_prefixes(transcript))
        if not self._keeps_bodies:
            transcript.fields = {name: _shallow(value) for name, value in transcript.fields.items()}
        whole = prefixes[-1][0] if transcript.replies() else ""
        self._held[str(next(self._numbers))] = whole, self._spool.put((place, transcript, prefixes))
        for prefix, _ in reversed(prefixes[:-1]):
            if not self._continued.add(prefix, True):
                break  # an earlier request had this one, and so all before it
        if transcript.turns and isinstance(last := transcript.turns[-1], Reply):
            used = last.usage and vars(last.usage)
            self._responses[whole] = used, last.cost, last.model, transcript.started_at

    def conversations(self) -> Iterator[tuple[str, Transcript]]:
        for whole, address in self._held.values():
            if self._continued.get(whole):
                self._summary.note("requests were counted within the later one that repeats them")
            else:
                place, transcript, prefixes = self._spool.load(*address)
                self._restore_responses(transcript, prefixes)
                yield place, transcript

    def _restore_responses(self, transcript: Transcript, prefixes: list[_Prefix]) -> None:
        """Put back the usage, model and time that a reply loses when a request repeats it."""
        times = [transcript.started_at]
        for prefix, reply in prefixes[:-1]:
            if reply and (sent := self._responses.get(prefix)):
                used, reply.cost, reply.model, reply.at = sent
                reply.usage = used and Usage(**used)
                times.append(reply.at)
        transcript.ended_at = transcript.ended_at or transcript.started_at
        transcript.started_at = min(filter(None, times), default=None)


def _shallow(value: Json) -> Json:
    """Return an object without its lists and objects. An outcome is looked for no deeper."""
    if not isinstance(value, dict):
        return value
    return {name: inner for name, inner in value.items() if not isinstance(inner, dict | list)}


def _prefixes(transcript: Transcript) -> Iterator[_Prefix]:
    prefix = ""
    for turn in transcript.turns:
        if isinstance(turn, Said):
            if turn.role == "user":  # a system prompt may change between requests
                yield (prefix := fingerprint([prefix, turn.text])), None
            continue
        calls = [(call.id, call.tool, call.args) for call in turn.calls]
        yield (prefix := fingerprint([prefix, turn.text.strip(), calls])), turn
        if any(call.result for call in turn.calls):
            yield (prefix := fingerprint(prefix)), None
