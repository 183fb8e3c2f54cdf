"""The recorded run that a replay or an eval takes a flow through once more."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from backtrail.engine.flows.record import notes_of
from backtrail.events import Event, Json, Thought
from backtrail.projections.run.state import RunState


@dataclass(frozen=True)
class Original:
    """The events that the run with this id follows. A replay is offline, and an eval is not."""

    run_id: str
    events: Sequence[Event]
    is_offline: bool

    def values(self, key: str) -> Iterator[Json]:
        """Yield what the work with this key gave, each time that it was done."""
        for thought in (event for event in self.events if isinstance(event, Thought)):
            notes = (note for note in notes_of(thought) if note["key"].partition(" #")[0] == key)
            yield from (note["value"] for note in notes if "value" in note)


_original: ContextVar[Original | None] = ContextVar("original", default=None)


@contextmanager
def following(original: Original) -> Iterator[None]:
    """Make the original known to a flow that starts inside this block."""
    outer = _original.set(original)
    try:
        yield
    finally:
        _original.reset(outer)


def original_of(run: RunState) -> Original | None:
    """Return what the run follows, if it is being replayed or is an eval's fork."""
    original = _original.get()
    return original if original and original.run_id == run.id else None
