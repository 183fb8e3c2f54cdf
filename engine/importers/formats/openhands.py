"""OpenHands' events: actions and observations until version 1, and its SDK's classes since."""

import re
from collections.abc import Iterator

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    first,
    is_set,
    label,
    number,
    objects_in,
    parsed,
    stated_moment,
    usage_from,
    usage_of,
    values_at,
)
from backtrail.engine.importers.formats.format import Format, NoRun, Origin, Piece
from backtrail.engine.importers.messages import text_of
from backtrail.engine.importers.scores import Score
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript
from backtrail.events import Json

_NAME = "OpenHands"
_EVENT_FILE = re.compile(r"(?:event-)?(\d+)(?:-[0-9a-f-]+)?\.json")
_STATE_FILE = "base_state.json"
_OTHER_FILES = _STATE_FILE, "meta.json", "metadata.json", "init.json"
_NO_CALLS = {"message", "system", "recall", "null", "change_agent_state", "condensation"}


def _is_event(record: Fields) -> bool:
    if "source" not in record or "id" not in record or "timestamp" not in record:
        return False
    if "kind" in record:
        return record["source"] in ("user", "agent", "environment", "hook")
    return ("action" in record and "args" in record) or (
        "observation" in record and "extras" in record
    )


def _claims_event(record: Fields, origin: Origin) -> bool:
    if origin.file.endswith(_OTHER_FILES) and origin.path.name in _OTHER_FILES:
        return origin.path.with_name("events").is_dir() or _is_event(record)
    return _is_event(record)


def _read_event(record: Fields, origin: Origin) -> Iterator[Piece]:
    """A saved conversation is a folder with a numbered file for each event, and a few others."""
    folder = origin.path.parent
    if not _is_event(record):
        if origin.path.name == _STATE_FILE:
            model = next(values_at(record, "agent.llm.model"), "")
            used = next(values_at(record, "stats.usage_to_metrics"), None)
            yield Piece(str(folder / "events"), (-1, {"model": model, "used": used}))
    elif folder.name == "events" and (numbered := _EVENT_FILE.fullmatch(origin.path.name)):
        yield Piece(str(folder), (int(numbered[1]), record))
    elif folder.name != "event_cache" or not folder.with_name("events").is_dir():  # else a copy
        yield Piece(origin.batch, (0, record))


def _join(numbered: list[tuple[int, Fields]]) -> Transcript:
    events = [event for at, event in sorted(numbered, key=lambda pair: pair[0]) if at >= 0]
    if not events:
        raise NoRun("OpenHands conversations came without their events, and were left out")
    transcript, state = _transcript(events), next((s for at, s in numbered if at < 0), {})
    total = Reply()
    for metrics in map(as_object, as_object(state.get("used")).values()):
        counts = "prompt_tokens", "completion_tokens", "cache_read_tokens"
        total.add_usage(usage_from(as_object(metrics.get("accumulated_token_usage")), *counts))
        total.cost = (total.cost or 0) + (number(metrics.get("accumulated_cost")) or 0)
    transcript.set_totals(total.usage, total.cost or None)
    for reply in transcript.replies():
        reply.model = reply.model or label(state, "model")
    return transcript


def _events_in(record: Fields) -> list[Fields]:
    listed = first(record, "history", "events", "trajectory", "items")
    # Early evaluations list pairs of an action and its observation.
    items = listed if isinstance(listed, list) else []
    return [event for item in items for event in objects_in(item) or objects_in([item])]


def _claims_run(record: Fields, origin: Origin) -> bool:
    return any(map(_is_event, _events_in(record)[:2]))


def _read_run(record: Fields, origin: Origin) -> Iterator[Transcript]:
    transcript = _transcript(_events_in(record))
    transcript.fields, transcript.task = record, label(record, "instance_id")
    for path in ("report.resolved", "test_result.report.resolved", "resolved"):
        transcript.scores += (Score("resolved", value) for value in values_at(record, path))
    if is_set(error := record.get("error")):
        transcript.error = stated_error(error, "flow")
    cost = number(as_object(record.get("metrics")).get("accumulated_cost"))
    transcript.set_totals(None, cost or None)
    yield transcript


def _transcript(events: list[Fields]) -> Transcript:
    transcript = Transcript(
        id=f"openhands-{fingerprint(events[0])}",  # it stays the same as the session grows
        digest=fingerprint([events[0], len(events), events[-1]]),
        agent="openhands",
    )
    is_native = any("tool_call_metadata" in event for event in events)
    replies: dict[str, Reply] = {}  # each call of one reply is an event
    cost = None
    for event in events:
        at = stated_moment(event, "timestamp")
        if "kind" in event:
            _add_sdk_event(transcript, event, replies, at)
        elif "action" in event:
            _add_action(transcript, event, replies, at, is_native)
        else:
            _add_observation(transcript, event, at)
        cost = number(as_object(event.get("llm_metrics")).get("accumulated_cost")) or cost
    transcript.set_totals(None, cost)
    last = next(reversed(transcript.replies()), Reply())
    if last.calls and last.calls[-1].tool == "finish":
        transcript.output = first(as_object(last.calls[-1].args), "message", "final_thought")
    return transcript


def _reply(transcript: Transcript, replies: dict[str, Reply], key: str, new: Reply) -> Reply:
    transcript.error = None
    if not key or replies.setdefault(key, new) is new:
        transcript.turns.append(new)
    return replies.get(key, new)


def _add_action(
    transcript: Transcript,
    event: Fields,
    replies: dict[str, Reply],
    at: float | None,
    is_native: bool,
) -> None:
    action, args = label(event, "action"), as_object(event.get("args"))
    about = as_object(event.get("tool_call_metadata"))
    if action == "system" or (action == "message" and event.get("source") != "agent"):
        is_user = event.get("source") == "user"
        transcript.turns.append(Said("user" if is_user else "system", label(args, "content"), at))
    elif about or (event.get("source") == "agent" and not is_native and action not in _NO_CALLS):
        response = as_object(about.get("model_response"))
        new = Reply(label(args, "thought"), model=label(response, "model"), at=at)
        new.usage = usage_of(response.get("usage"))
        reply = _reply(transcript, replies, label(response, "id"), new)
        tool = label(about, "function_name") or action
        transcript.ask(reply, Call(label(event, "id"), tool, _arguments(about) or args, at))
    elif action in ("message", "finish") and event.get("source") == "agent":
        text = label(args, "content", "final_thought", "thought")
        _reply(transcript, replies, "", Reply(text, at=at))


def _arguments(about: Fields) -> Json:
    """The model's own arguments. An action's are OpenHands' translation of them."""
    listed = next(values_at(about, "model_response.choices.0.message.tool_calls"), None)
    same = (call for call in objects_in(listed) if call.get("id") == about.get("tool_call_id"))
    return parsed(as_object(next(same, {}).get("function")).get("arguments"))


def _add_observation(transcript: Transcript, event: Fields, at: float | None) -> None:
    kind, extras = label(event, "observation"), as_object(event.get("extras"))
    if kind == "agent_state_changed" and extras.get("agent_state") == "error":
        transcript.error = stated_error(extras.get("reason"), "flow")
    elif kind != "null" and transcript.has_asked(cause := label(event, "cause")):
        transcript.answer(cause, "", Result(event.get("content"), kind == "error", at=at))
    elif kind == "error":
        transcript.turns.append(Said("system", label(event, "content"), at))


def _add_sdk_event(
    transcript: Transcript, event: Fields, replies: dict[str, Reply], at: float | None
) -> None:
    kind, call_id = event["kind"], label(event, "tool_call_id")
    if kind == "MessageEvent":
        text = text_of(as_object(event.get("llm_message")).get("content"))
        if event.get("source") == "agent":
            _reply(transcript, replies, "", Reply(text, at=at))
        else:
            is_user = event.get("source") == "user"
            transcript.turns.append(Said("user" if is_user else "system", text, at))
    elif kind == "SystemPromptEvent":
        transcript.turns.append(Said("system", text_of(event.get("system_prompt")), at))
    elif kind == "ActionEvent":
        new = Reply(text_of(event.get("thought")), label(event, "reasoning_content"), at=at)
        reply = _reply(transcript, replies, label(event, "llm_response_id"), new)
        made = as_object(event.get("tool_call"))
        args = parsed(as_object(made.get("function", made)).get("arguments"))
        transcript.ask(reply, Call(call_id, label(event, "tool_name"), args, at))
    elif kind == "ObservationEvent":
        seen = as_object(event.get("observation"))
        output = text_of(first(seen, "content", "output"))
        failed = bool(seen.get("is_error") or seen.get("error"))
        transcript.answer(call_id, "", Result(output, failed, at=at))
    elif kind == "ACPToolCallEvent":  # another agent's call, which is written at each change
        if not transcript.has_asked(call_id):
            call = Call(call_id, label(event, "tool_kind", "title"), event.get("raw_input"), at)
            transcript.ask(_reply(transcript, replies, "", Reply(at=at)), call)
        if (status := event.get("status")) in ("completed", "failed"):
            failed = status == "failed" or event.get("is_error") is True
            transcript.answer(
                call_id, "", Result(first(event, "raw_output", "content"), failed, at=at)
            )
    elif kind == "AgentErrorEvent":
        transcript.answer(call_id, "", Result(event.get("error"), True, at=at))
    elif kind == "ConversationErrorEvent":
        transcript.error = stated_error(event.get("detail"), "flow", label(event, "code"))


EVENTS = Format(_NAME, _claims_event, _read_event, _join, is_line=True)
RUNS = Format(_NAME, _claims_run, _read_run)
