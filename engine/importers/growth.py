"""The events that a session has gained since it was stored. Pure."""

from collections.abc import Sequence
from itertools import pairwise

from backtrail.events import (
    Action,
    Event,
    Json,
    Message,
    Observation,
    RunEnded,
    RunStarted,
    Thought,
    Usage,
)

_SAME_MOMENT = 0.001


def growth(stored: Sequence[Event], events: Sequence[Event], is_dated: bool) -> list[Event] | None:
    """Return what `events` adds to the stored run, or None if they tell another story."""
    began, begins = stored[0], events[0]
    if not (isinstance(began, RunStarted) and isinstance(begins, RunStarted) and began.imported):
        return None
    if begins.input not in (None, began.input) or began.tenant not in (None, begins.tenant):
        return None
    if is_dated and abs(began.at - begins.at) > _SAME_MOMENT:
        return None
    new = [event for event in events if isinstance(event, Thought | Action | Message)]
    old = _stored_turns(stored, new)
    if any(_content(was) != _content(now) for was, now in zip(old, new, strict=False)):
        return None
    results = {event.call_id: _result(event) for event in stored if isinstance(event, Observation)}
    known = {id(event) for event in new[: len(old)]}
    added: list[Event] = []
    for event in events:
        if isinstance(event, Observation) and event.call_id in results:
            if results[event.call_id] != _result(event):
                return None
        elif isinstance(event, Thought | Action | Message | Observation) and id(event) not in known:
            added.append(event)
    ended, ends = (_ending(each) for each in (stored, events))
    if added:
        return [*_with_totals(added, stored, events), ends]
    if len(new) < len(old) or (ends.status, ends.output) == (ended.status, ended.output):
        return []
    return [ends] if ended.status == "unknown" else None if ends.status != "unknown" else []


def _stored_turns(stored: Sequence[Event], new: Sequence[Event]) -> list[Event]:
    """Return the messages, replies and calls, less any reply that was stored half written."""
    turns: list[Event] = []
    for event, following in pairwise(stored):
        if isinstance(event, Thought | Action | Message):
            is_last = isinstance(following, RunEnded) and len(turns) < len(new)
            if not (is_last and _goes_on(event, new[len(turns)])):
                turns.append(event)
    return turns


def _goes_on(earlier: Event, later: Event) -> bool:
    """Tell whether a reply that had no calls yet is the start of a later one."""
    if not (isinstance(earlier, Thought) and isinstance(later, Thought)) or earlier.step:
        return False
    return _content(earlier) != _content(later) and _said(later).startswith(_said(earlier))


def _said(thought: Thought) -> str:
    return "\n\n".join(filter(None, (thought.text, thought.answer)))


def _content(event: Event) -> Json:
    if isinstance(event, Action):
        return event.call_id, event.tool, event.args
    if isinstance(event, Thought):
        return event.step or _said(event)
    return isinstance(event, Message) and (event.role, event.text)


def _result(seen: Observation) -> Json:
    return seen.error.message if seen.error else seen.output


def _ending(events: Sequence[Event]) -> RunEnded:
    return next(event for event in reversed(events) if isinstance(event, RunEnded))


def _with_totals(
    added: list[Event], stored: Sequence[Event], events: Sequence[Event]
) -> list[Event]:
    """Make the run's totals the source's, which may have moved a sum to a later reply."""
    last = next((event for event in reversed(added) if isinstance(event, Thought)), None)
    if last is None:
        return added
    counted = [event for event in (*stored, *added) if event is not last]
    *used, cost = (max(0, a - b) for a, b in zip(_totals(events), _totals(counted), strict=True))
    usage = Usage(**dict(zip(Usage.model_fields, map(int, used), strict=True)))
    changes = {"usage": last.usage and usage, "cost": None if last.cost is None else cost}
    return [last.model_copy(update=changes) if event is last else event for event in added]


def _totals(events: Sequence[Event]) -> list[float]:
    thoughts = [event for event in events if isinstance(event, Thought)]
    used = [sum(getattr(t.usage, name, 0) for t in thoughts) for name in Usage.model_fields]
    return [*used, sum(thought.cost or 0 for thought in thoughts)]
