"""What `decide` can ask the runner to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from backtrail.events import Event, Wait
from backtrail.projections.run.call_lifecycle import OpenCall


@dataclass(slots=True)
class CallModel:
    """Ask the model for its next reply."""


@dataclass(slots=True)
class Attempt:
    """Make the next attempt at a call."""

    call: OpenCall


@dataclass(slots=True)
class Reconcile:
    """Ask a tool's `reconcile` function about a write in doubt."""

    call: OpenCall


@dataclass(slots=True)
class Record:
    """Append events that follow from the state alone. After a conflict they are decided afresh."""

    events: Sequence[Event]


@dataclass(slots=True)
class Idle:
    """Wait, since nothing can start now."""

    waits: tuple[Wait, ...]
    wake_at: float | None
    retry_at: float | None = None
    """The next backoff to end. A short one is cheaper to sit out than to suspend for."""

    def is_brief(self, now: float, patience: float) -> bool:
        return self.retry_at is not None and self.retry_at - now <= patience


Command: TypeAlias = CallModel | Attempt | Reconcile | Record | Idle
