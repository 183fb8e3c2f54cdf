"""What is worth remembering of a run that has ended. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from backtrail.events import Message, Observation
from backtrail.events.values import as_text
from backtrail.projections.prompt.results import READ_RESULT
from backtrail.projections.run.state import Remark, RunState, Step

RECALL_TOOL = "recall"
ANSWER = "(answer)"
"""The action of a run that called no tool."""
TRIGGER_CHARS = 1000
_HISTORY_TOOLS = RECALL_TOOL, READ_RESULT.name
_FIELD_CHARS = 300


class Decision(NamedTuple):
    """One call or answer of a run: what prompted it, and how it went."""

    trigger: str
    action: str
    args: str
    reason: str
    result: str
    succeeded: bool | None
    """None where nobody knows, as in a cancelled run."""
    at: float


def decisions_in(run: RunState) -> list[Decision]:
    """Return a run's calls as decisions, or its answer if it called no tool."""
    if run.fork and not run.fork.redrive:
        return []  # an experiment
    went_well = {"completed": True, "failed": False}.get(run.outcome)
    found = list(_calls(run, went_well))
    if not found and run.output is not None and run.ended_at is not None:
        trigger = _trigger(run, _message_in(run.said), "")
        found = [Decision(trigger, ANSWER, "", "", _cut(run.output), went_well, run.ended_at)]
    return [decision for decision in found if decision.trigger]


def _calls(run: RunState, went_well: bool | None) -> Iterator[Decision]:
    message = last_error = ""
    for step in run.steps[run.fork.step - 1 if run.fork else 0 :]:
        message = _message_in(step.before) or message
        trigger = _trigger(run, message, last_error)
        for action in step.actions:
            if action.tool not in _HISTORY_TOOLS and (seen := step.result(action.call_id)):
                yield Decision(
                    trigger=trigger,
                    action=action.tool,
                    args=_cut(action.args),
                    reason=_cut(step.thought or step.reply.next_intent),
                    result=_result(seen),
                    succeeded=False if seen.error else went_well,
                    at=action.at,
                )
        last_error = _error_in(step)


def _trigger(run: RunState, message: str, last_error: str) -> str:
    """Describe the situation, newest part first: an embedding reads only a text's start."""
    task = "" if run.input is None else _cut(run.input, TRIGGER_CHARS)
    return _cut("\n".join(filter(None, (last_error, message, task))).strip(), TRIGGER_CHARS)


def _message_in(remarks: tuple[Remark, ...]) -> str:
    said = (r.text for r in reversed(remarks) if isinstance(r, Message) and r.role == "user")
    return _cut(next(said, ""))


def _error_in(step: Step) -> str:
    return next((f"{seen.tool} {_result(seen)}" for seen in step.observations if seen.error), "")


def _result(seen: Observation) -> str:
    return _cut(f"failed ({seen.error.kind}): {seen.error.message}" if seen.error else seen.output)


def _cut(value: object, limit: int = _FIELD_CHARS) -> str:
    text = as_text(value)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
