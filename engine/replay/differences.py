"""Compares recorded events with current ones, and puts their differences into words."""

import json
from collections.abc import Container, Iterator, Sequence
from difflib import unified_diff

from backtrail.engine.log.encode import encode
from backtrail.engine.replay.results import INSTRUCTIONS_CHANGED, Aspect, Divergence
from backtrail.events import (
    Action,
    Compacted,
    Definition,
    Error,
    Event,
    Json,
    Notice,
    Observation,
    RunEnded,
    Stopping,
    Then,
    Thought,
)
from backtrail.projections.prompt.messages import Block
from backtrail.projections.run.state import RunState

_REFUSALS = "InvalidArguments", "UnknownTool", "SecretInArguments", "BrokenRule"
_MOST_LINES = 2000
"""Of each side, from the first that differs. Aligning lines takes quadratic time."""
_CONTEXT, _SHOWN_LINES, _SHOWN_CHARS = 3, 60, 400


def behaviour(event: Event) -> dict[str, Json]:
    """Return the fields that a replay compares: no times, prices or model's reasoning."""
    match event:
        case Thought():
            return {
                "answer": event.answer,
                "error": _error(event.error),
                "then": event.then and event.then.do,
            }
        case Action():
            return {
                "call": event.tool,
                "arguments": event.args,
                "effect": event.effect,
                "needs approval": event.needs_approval,
                "seconds to approve": event.approve_by and round(event.approve_by - event.at, 3),
                "key": event.key,
            }
        case Observation(error=Error() as error) if is_refusal(event):
            return {"refused": event.tool, "because": error.type}
        case Observation():
            return {
                "result of": event.tool,
                "output": event.output,
                "error": _error(event.error),
                "data": event.data,
                "then": event.then and f"{event.then.do} {event.then.tool}".strip(),
            }
        case Compacted():
            return {"summarise": "the earlier steps"}  # the recorded summary is the one in use
        case RunEnded() | Stopping():
            return {"end": event.status, "output": event.output, "error": _error(event.error)}
    return {event.type: event.model_dump(mode="json", exclude={"at", "type"})}


def is_refusal(seen: Observation) -> bool:
    """Return whether the call was refused before it ran. A refusal's wording is not compared."""
    return seen.source == "engine" and seen.error is not None and seen.error.type in _REFUSALS


def alike(recorded: Sequence[Event], current: Sequence[Event]) -> bool:
    """Return whether two lists of events show the same behaviour."""
    expected = list(map(behaviour, recorded))
    # Masking is the slow part, and seldom changes anything.
    return expected == list(map(behaviour, current)) or expected == _masked(current)


def between(step: int, recorded: Sequence[Event], current: Sequence[Event]) -> Divergence:
    """Describe the difference between two lists of events."""
    aspect, summary = _summarise(recorded, current)
    was, now = ([_without_none(each) for each in _masked(side)] for side in (recorded, current))
    return Divergence(step=step, aspect=aspect, summary=summary, diff=diff(was, now))


def in_definition(
    recorded: Definition, current: Definition, withdrawn: Container[str]
) -> Iterator[Divergence]:
    """Yield how the instructions and schemas differ. Each is dated to the first step."""
    was, now = recorded.model_dump(mode="json"), current.model_dump(mode="json")
    old, new = (
        {tool["name"]: tool for tool in side.pop("tools") if tool["name"] not in withdrawn}
        for side in (was, now)
    )
    instructions = was.pop("instructions"), now.pop("instructions")
    yield from changed(1, "prompt", INSTRUCTIONS_CHANGED, *instructions)
    for name in old | new:
        how = "is new" if name not in old else "is gone" if name not in new else "changed"
        yield from changed(1, "schema", f"the tool {name} {how}", old.get(name), new.get(name))
    if old.keys() == new.keys():
        yield from changed(1, "schema", "the order of the tools changed", list(old), list(new))
    for limit in "result_chars", "prompt_tokens":  # they matter only where they cut something
        del was[limit]
    if model := was.pop("model", None):
        what = "model" if model["name"] != now["model"]["name"] else "model's settings"
        yield from changed(1, "model", f"the {what} changed", model, now["model"])
    for name in was:
        summary = f"the agent's {name.replace('_', ' ')} changed"
        yield from changed(1, "schema", summary, was[name], now[name])


def in_shortening(
    state: RunState, recorded: Definition, current: Definition
) -> Iterator[Divergence]:
    """Yield where the newest results are now shortened differently. Older ones were compared."""
    step = len(state.steps) + 1
    for newest in state.steps[-1:] or [each for run in state.earlier for each in run.steps]:
        blocks = (Block(len(state.earlier), 0, side, step=newest) for side in (recorded, current))
        texts = ("\n".join(message.text for message in block.messages) for block in blocks)
        yield from changed(step, "prompt", "a result is shortened differently", *texts)


def changed(step: int, aspect: Aspect, summary: str, was: Json, now: Json) -> Iterator[Divergence]:
    """Yield one divergence if the two values differ."""
    if was != now:
        yield Divergence(step=step, aspect=aspect, summary=summary, diff=diff(was, now))


def diff(was: Json, now: Json) -> str:
    """Return a short unified diff of two values, from their first difference on."""
    old, new = _lines(was), _lines(now)
    same = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    start = max((min(len(old), len(new)) if same is None else same) - _CONTEXT, 0)
    window = slice(start, start + _MOST_LINES)
    lines = list(unified_diff(old[window], new[window], lineterm="", n=_CONTEXT))[3:]
    lines = ["..." if line.startswith("@@") else line for line in lines]
    more = [f"... and {len(lines) - _SHOWN_LINES:,} more lines"] * (len(lines) > _SHOWN_LINES)
    return "\n".join([*lines[:_SHOWN_LINES], *more])


def _lines(value: Json) -> list[str]:
    if value is None:
        return []
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return [
        line[at : at + _SHOWN_CHARS]
        for line in text.split("\n")
        for at in range(0, len(line) or 1, _SHOWN_CHARS)
    ]


def _masked(events: Sequence[Event]) -> list[dict[str, Json]]:
    return [behaviour(encode(event)[0]) for event in events]


def _without_none(fields: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}


def _error(error: Error | None) -> str | None:
    return f"{error.kind} ({error.type}): {error.message}" if error else None


def _summarise(recorded: Sequence[Event], current: Sequence[Event]) -> tuple[Aspect, str]:
    was, now = _describe(recorded), _describe(current)
    pairs = zip(recorded, current, strict=False)
    old, new = next(((a, b) for a, b in pairs if not alike([a], [b])), (None, None))
    if isinstance(old, Action) and isinstance(new, Action) and was == now:
        if old.args != new.args:
            return "arguments", f"{old.tool} is called with other arguments"
        field = next(k for k, v in behaviour(old).items() if behaviour(new)[k] != v)
        return "decision", f"`{field}` changed for {old.tool}"
    if isinstance(old, Observation) and isinstance(new, Observation) and len(recorded) == 1:
        if old.then != new.then and (old.output, old.error) == (new.output, encode(new)[0].error):
            then = (seen.then.do if seen.then else "tell" for seen in (new, old))
            return "decision", "after the error of {}: {}, not {}".format(old.tool, *then)
        if was == now:
            return "result", f"{old.tool} gives another {'error' if old.error else 'result'}"
        return "result", f"{now}; before, {was}"
    refusals = [e for side in (recorded, current) for e in side[1:] if isinstance(e, Observation)]
    aspect: Aspect = "arguments" if refusals and len(recorded) > 1 < len(current) else "decision"
    return aspect, f"{now}, but differently" if was == now else f"{now}; before, {was}"


def _describe(events: Sequence[Event]) -> str:
    """Say in a few words what these events amount to."""
    match events:
        case []:
            return "the run goes on"
        case [Thought(error=Error() as error, then=Then() as then), *_]:
            return f"the model's {error.type or error.kind} leads to a {then.do}"
        case [Stopping(), *_]:
            return "the run undoes its writes"
        case [Compacted(), *_]:
            return "the earlier steps are summarised"
        case [Thought(error=Error() as error), *_] | [RunEnded(error=Error() as error), *_]:
            return f"the run fails with {error.type or error.kind}"
        case [Thought(step=None), *_]:
            return "the model answers"
        case [Thought(), *rest]:
            refused = {seen.call_id for seen in rest if isinstance(seen, Observation)}
            calls = (
                f"{action.tool} (refused)" if action.call_id in refused else action.tool
                for action in rest
                if isinstance(action, Action)
            )
            return f"the model calls {', '.join(calls)}"
        case [Observation(error=Error() as error) as seen, *_]:
            return f"{seen.tool} fails with {error.type or error.kind}"
        case [Observation() as seen, *_]:
            return f"{seen.tool} succeeds"
        case [RunEnded() as ending, *_]:
            return f"the run is {ending.status}"
        case [Notice() as notice, *_]:
            return f"the model gets a {notice.topic} notice"
    return f"the run records {events[0].type}"
