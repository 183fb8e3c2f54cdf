"""The events that some spans add to a trace's run. Pure.

What the run holds already is recognised by its times, so the log alone shows which spans are new.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from backtrail.engine.importers import conventions
from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import outcome
from backtrail.engine.importers.span_buffer import Arrival
from backtrail.engine.importers.timeline import events_of
from backtrail.engine.importers.traces import read_trace, traced_to_a_tool
from backtrail.engine.importers.transcript import Reply, Said, Transcript
from backtrail.errors import InvalidInput
from backtrail.events import Action, Event, Message, Observation, RunEnded, RunStarted, Thought
from backtrail.events.values import as_text

_ROUNDING = 1e-5


def news(stored: Sequence[Event], arrivals: Sequence[Arrival]) -> list[Event]:
    """Return the events that spans add to a run. A new run needs an agent, model or tool span."""
    transcript = read_trace(span for span, _ in arrivals)
    with suppress(InvalidInput):  # an attribute of that name may mean something else
        transcript.passed = outcome("success", transcript.fields.get("success"))
    if not stored:
        is_run = any(conventions.role_of(span) for span, _ in arrivals)
        return events_of(transcript, 0) if is_run else []

    ended = next(event for event in reversed(stored) if isinstance(event, RunEnded))
    is_outermost = _take_outcome(transcript, arrivals, stored, ended)
    # The first message of a transcript is its input, which this run has had.
    transcript.input = None
    transcript.turns = [Said("user", ""), *_new_turns(transcript, stored)]
    _, *added, ending = events_of(transcript, 0)
    assert isinstance(ending, RunEnded)
    at = max(ending.at, ended.at)
    output = (ending.output if ending.at >= ended.at else None) or ended.output or ending.output
    ending = (ending if is_outermost else ended).model_copy(update={"at": at, "output": output})
    if not added and (ending.status, ending.at) == (ended.status, ended.at):
        return []
    steps = max((event.step for event in stored if isinstance(event, Action)), default=0)
    return [*(_renumbered(event, steps) for event in added), ending]


def _take_outcome(
    transcript: Transcript, arrivals: Sequence[Arrival], stored: Sequence[Event], ended: RunEnded
) -> bool:
    """Set the error, and tell if these spans decide the outcome. Inner errors may be caught."""
    times = [event.at for event in stored if isinstance(event, Thought | Action)]
    first, last = min(times, default=stored[0].at), max(times, default=ended.at)
    agents = [
        span
        for span, _ in arrivals
        if conventions.role_of(span) == "agent"
        and (span.start or 0) <= first <= last <= (span.end or 0)
    ]
    entries = [s for s, is_entry in arrivals if is_entry and conventions.role_of(s) != "tool"]
    transcript.error = None
    if failed := next((span for span in (*agents, *entries) if span.failed), None):
        error_type, message = conventions.failure_of(failed)
        text = message or error_type or f"{failed.name} failed"
        raised = [e.error.message for e in stored if isinstance(e, Observation) and e.error]
        raised += transcript.tool_failures()
        transcript.error = traced_to_a_tool(stated_error(text, "flow", error_type), raised)
    if transcript.passed is not None:
        return True
    if transcript.error:
        return ended.status == "unknown"
    return ended.error is not None and any((span.end or 0) > ended.at for span in agents)


def _new_turns(transcript: Transcript, stored: Sequence[Event]) -> Iterator[Said | Reply]:
    said = {e.text for e in stored if isinstance(e, Message)}
    said |= {e.input for e in stored if isinstance(e, RunStarted)}
    made = {(e.tool, e.at, e.provider_id, as_text(e.args)) for e in stored if isinstance(e, Action)}
    thoughts = [e for e in stored if isinstance(e, Thought) and e.seconds is not None]
    for turn in transcript.turns:
        if isinstance(turn, Said):
            if turn.text not in said:
                yield turn
            continue
        calls = [c for c in turn.calls if (c.tool, c.at, c.id, as_text(c.args)) not in made]
        if turn.seconds is not None and not any(_same_request(turn, t) for t in thoughts):
            yield replace(turn, calls=calls)
        elif calls:
            yield Reply(calls=calls, at=calls[0].at)


def _same_request(reply: Reply, thought: Thought) -> bool:
    """Tell whether both are one request, as a framework's span around a client's span is."""
    ends_later = (reply.at or 0) - thought.at
    starts_later = ends_later - (reply.seconds or 0) + (thought.seconds or 0)
    nested = ends_later * starts_later <= 0 or min(abs(ends_later), abs(starts_later)) < _ROUNDING
    return nested and (reply.usage, not reply.error) == (thought.usage, not thought.error)


def _renumbered(event: Event, steps_before: int) -> Event:
    changes: dict[str, object] = {}
    if isinstance(event, Thought | Action) and event.step:
        changes["step"] = event.step + steps_before
    if isinstance(event, Action | Observation):
        step, _, place = event.call_id.removeprefix("c").partition("-")
        changes["call_id"] = f"c{int(step) + steps_before}-{place}"
    return event.model_copy(update=changes)
