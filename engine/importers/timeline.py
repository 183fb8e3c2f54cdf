"""A transcript as the events of a run."""

import re

from backtrail.engine.importers.failures import tool_error
from backtrail.engine.importers.transcript import Call, Reply, Said, Transcript
from backtrail.events import (
    Action,
    Ending,
    Event,
    Message,
    Observation,
    RunEnded,
    RunStarted,
    Thought,
    Verdict,
)
from backtrail.events.values import storable

DIGEST_KEY = "source_digest"
GRADER = "import"
DEFAULT_AGENT = "imported"


def events_of(
    transcript: Transcript, undated: float, error_pattern: re.Pattern[str] | None = None
) -> list[Event]:
    """Return a transcript's events. A turn with no time takes that of the turn before it."""
    turns = transcript.turns
    now = transcript.started_at or transcript.first_turn_at() or undated
    said = (turn for turn in turns if isinstance(turn, Said) and turn.role == "user")
    opening = next((turn for turn in said if transcript.input in (None, turn.text)), None)
    events: list[Event] = [
        RunStarted(
            at=now,
            agent=storable(transcript.agent) or DEFAULT_AGENT,
            version=storable(transcript.version),
            input=storable(opening.text if opening else transcript.input),
            imported=True,
            tenant=storable(transcript.tenant) or None,
            task=storable(transcript.task) or None,
            expected=transcript.expected,
            metadata=storable(transcript.metadata | {DIGEST_KEY: transcript.digest}),
        )
    ]
    step, answer = 0, None
    for turn in turns:
        now = turn.at or now
        if isinstance(turn, Said):
            if turn is not opening:
                events.append(Message(at=now, role=turn.role, text=storable(turn.text)))
        elif turn.calls:
            step += 1
            events.append(_thought(turn, step, now))
            events += _calls(turn.calls, step, now, error_pattern)
            now, answer = events[-1].at, None
        else:
            events.append(_thought(turn, None, now))
            answer = None if turn.error else turn.text or answer
    status = _status(transcript)
    ended = RunEnded(
        at=max(transcript.ended_at or now, *[event.at for event in events]),
        status=status,
        output=storable(answer if transcript.output is None else transcript.output),
        error=transcript.error if status == "failed" else None,
    )
    events.append(ended)
    if transcript.verdict:
        passed, reason = bool(transcript.passed), storable(transcript.verdict)
        events.append(Verdict(at=ended.at, passed=passed, by=GRADER, reason=reason))
    return events


def _status(transcript: Transcript) -> Ending:
    if transcript.passed is None:  # a clean exit is not success
        return "failed" if transcript.error else "unknown"
    return "completed" if transcript.passed else "failed"


def _thought(reply: Reply, step: int | None, at: float) -> Thought:
    said = reply.text if step else ""
    return Thought(
        at=at,
        step=step,
        text=storable("\n\n".join(filter(None, (reply.thinking, said)))),
        answer=None if step or reply.error else storable(reply.text),
        error=reply.error,
        model=storable(reply.model),
        usage=reply.usage,
        cost=reply.cost,
        seconds=reply.seconds,
    )


def _calls(
    calls: list[Call], step: int, at: float, error_pattern: re.Pattern[str] | None
) -> list[Event]:
    actions: list[Event] = []
    observations: list[Event] = []
    for number, call in enumerate(calls, 1):
        action = Action(
            at=call.at or at,
            call_id=f"c{step}-{number}",
            step=step,
            tool=storable(call.tool),
            args=storable(call.args),
            provider_id=storable(call.id),
        )
        actions.append(action)
        if result := call.result:
            error = tool_error(result, error_pattern)
            observation = Observation(
                at=result.at or action.at,
                call_id=action.call_id,
                tool=action.tool,
                output=None if error else storable(result.output),
                error=error,
                seconds=result.seconds,
            )
            observations.append(observation)
    return actions + observations
