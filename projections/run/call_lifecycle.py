"""The life of a call, as one table of transitions. Any other transition raises. No I/O.

Invariants:
- A call is open from its Action until its one final Observation.
- `started` means that an Intent has no Observation: only the process making the attempt can know
  how it went. A read needs no Intent, so its attempts begin and end in `ready`.
- An answer from outside only marks the call. The runner turns it into an Observation.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from backtrail.errors import DamagedLog
from backtrail.events import (
    Action,
    Approved,
    Intent,
    LateResult,
    Message,
    Observation,
    RecordedWrite,
    Rejected,
    Resolved,
    Then,
)
from backtrail.projections.run.frozen import changed

Phase: TypeAlias = Literal[
    "approval", "ready", "started", "in_doubt", "input", "sleeping", "closed"
]
Trigger: TypeAlias = Literal[
    "approved", "intent", "result", "again", "doubt", "ask", "sleep", "gate"
]
Answer: TypeAlias = Rejected | Resolved | Message | LateResult

_AFTER_AN_ATTEMPT: dict[Trigger, Phase] = {
    "result": "closed",
    "again": "ready",
    "doubt": "in_doubt",
    "ask": "input",
    "sleep": "sleeping",
}
TRANSITIONS: dict[Phase, dict[Trigger, Phase]] = {
    "approval": {"approved": "ready", "result": "closed", "doubt": "in_doubt"},
    "ready": {"intent": "started", "gate": "approval", **_AFTER_AN_ATTEMPT},
    "started": {"gate": "approval", **_AFTER_AN_ATTEMPT},
    "in_doubt": {"result": "closed", "again": "ready", "doubt": "in_doubt"},
    "input": {"result": "closed", "doubt": "in_doubt"},
    "sleeping": {"result": "closed", "doubt": "in_doubt"},
}
TRIGGERS: dict[str, Trigger] = {
    "retry": "again",  # after a short backoff
    "wait": "again",  # after a durable timer
    "refresh": "again",  # with new credentials
    "fallback": "again",  # with another tool
    "pause": "again",  # once a person resumes the run
    "queue": "again",  # once a business key is free, or a sub-agent has moved
    "settle": "doubt",
    "ask": "ask",
    "sleep": "sleep",
    "approve": "gate",
    "tell": "result",
    "fail": "result",
}
"""The trigger for each `Then.do` of an Observation. A final one is always a result."""
RETRIES = "retry", "wait", "refresh"
"""The choices that run the same tool again with no person's help."""


class IllegalTransition(DamagedLog, LookupError):
    """An event does not follow from the phase that its call is in."""


@dataclass(frozen=True)
class OpenCall:
    """A call with no final Observation yet."""

    action: Action
    phase: Phase
    tool: str
    """The action's tool, or the fallback that has taken its place."""
    attempt: int = 0
    """The number of the latest attempt."""
    observed: tuple[Observation, ...] = ()
    then: Then | None = None
    answer: Answer | None = None
    """An answer from outside, which the runner has yet to turn into an Observation."""
    uncertain: bool = False
    """Whether a failed attempt may have taken effect, or may yet."""
    recorded: RecordedWrite | None = None
    """In a fork, the parent's write that answers this call."""

    @property
    def until(self) -> float | None:
        """When its approval or question expires, or its sleep or backoff ends."""
        if self.then:
            return self.then.at
        return self.action.approve_by if self.phase == "approval" else None

    @property
    def has_child(self) -> bool:
        """Whether a sub-agent's run may have started, and so must be seen to its end."""
        return self.action.child and self.attempt > 0

    @property
    def is_backing_off(self) -> bool:
        """Whether it waits only briefly, to try its tool or its `reconcile` again."""
        return self.then is not None and self.then.do in ("retry", "settle")

    @property
    def waits_for_news(self) -> bool:
        """Whether a busy key, a sub-agent or a doubt holds it, which a new look may end early."""
        return self.then is not None and self.then.do in ("queue", "settle")


def advance(call: OpenCall, event: Approved | Intent | Observation) -> OpenCall | None:
    """Return the call after the event, or None once it is closed."""
    if isinstance(event, Intent):
        phase = _next(call, "intent")
        return changed(call, {"phase": phase, "attempt": event.attempt, "then": None})
    if isinstance(event, Approved):
        return changed(call, {"phase": _next(call, "approved"), "then": None})
    then = event.then
    phase = _next(call, "result" if event.final else TRIGGERS[then.do if then else "retry"])
    if phase == "closed":
        return None
    changes = {
        "phase": phase,
        "tool": (then and then.tool) or call.tool,
        "attempt": event.attempt,
        "observed": (*call.observed, event),
        "then": then,
        "uncertain": _still_uncertain(call, event),
        # An answer that overtook this Observation still stands.
        "answer": None if event.source in ("person", "late") else call.answer,
    }
    return changed(call, changes)


def _next(call: OpenCall, trigger: Trigger) -> Phase:
    if phase := TRANSITIONS[call.phase].get(trigger):
        return phase
    raise IllegalTransition(
        f"Call {call.action.call_id} is {call.phase}, so {trigger} cannot follow."
    )


def _still_uncertain(call: OpenCall, event: Observation) -> bool:
    if call.action.effect == "read" or call.action.child:
        return False
    if event.happened is False and event.source in ("person", "reconcile", "late"):
        return False  # a settlement speaks for all attempts, and a refusal only for its own
    closing = event.then is not None and event.then.do in ("ask", "pause", "sleep")
    unsettled = event.error is not None and event.write_outcome in ("in_doubt", "made")
    return not closing and (call.uncertain or unsettled)
