"""A conversation that is written an event or a message at a time, as Claude Code writes it."""

from collections.abc import Iterator

from backtrail.engine.importers.chats import find_messages
from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    fingerprint,
    first,
    label,
    moment,
    number,
    usage_of,
)
from backtrail.engine.importers.formats import mini_swe_agent
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.messages import add_message, is_message
from backtrail.engine.importers.transcript import Reply, Transcript
from backtrail.engine.importers.written_calls import WrittenCalls

_CONVERSATION_KEYS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "run_id"),
)
_ECHOES = {"tool_use_result", "toolUseResult"}
_CLAUDE_CODE = "Claude Code"
_ITS_OWN_EVENTS = {
    *("file-history-snapshot", "queue-operation", "rate_limit_event", "permission-mode"),
    *("last-prompt", "custom-title", "ai-title", "agent-name", "agent-setting"),
}
_BOOKKEEPING = {
    *("system", "stream_event", "progress", "tool_progress", "attachment", "summary"),
    *_ITS_OWN_EVENTS,
}


def _is_claude_code(record: Fields, origin: Origin) -> bool:
    if not (kind := label(record, "type")):
        return False
    if origin.opened_by == _CLAUDE_CODE or kind in _ITS_OWN_EVENTS or "leafUuid" in record:
        return True
    if "session_id" not in record and "sessionId" not in record:
        return False
    if kind in ("user", "assistant"):
        return is_message(record.get("message"))
    if kind in ("system", "result"):
        return "subtype" in record
    return kind in _BOOKKEEPING or record.get("sessionId") == origin.path.stem


def _read_claude_code(record: Fields, origin: Origin) -> Iterator[Piece]:
    origin.opened_by = _CLAUDE_CODE
    # It writes a second copy of each tool result.
    return _read_event({key: value for key, value in record.items() if key not in _ECHOES}, origin)


def _is_message(record: Fields, origin: Origin) -> bool:
    kind = label(record, "type")
    if is_message(record) or kind in _BOOKKEEPING or (kind == "result" and "subtype" in record):
        return True
    if not _message(record):
        return False
    is_event = kind or label(record, *_CONVERSATION_KEYS)
    return bool(is_event) or not find_messages(record | {"message": None})


def _read_event(record: Fields, origin: Origin) -> Iterator[Piece]:
    yield Piece(label(record, *_CONVERSATION_KEYS) or origin.batch, record, label(record, "uuid"))


def _join_messages(events: list[Fields]) -> Transcript:
    if not mini_swe_agent.is_trajectory(events):
        return _join(events)
    transcript = mini_swe_agent.read_trajectory({"messages": events})
    transcript.digest, transcript.format = fingerprint(events), mini_swe_agent.FORMAT.name
    return transcript


def _join(events: list[Fields]) -> Transcript:
    times = [moment(first(event, "timestamp", "created_at")) for event in events]
    transcript = Transcript(
        id=label(events[0], *_CONVERSATION_KEYS),
        digest=fingerprint([label(event, "uuid") or event for event in events]),
        started_at=min(filter(None, times), default=None),
        ended_at=max(filter(None, times), default=None),
    )
    replies: dict[str, Reply] = {}  # one reply is written as an event for each of its parts
    results = []
    written = WrittenCalls(transcript, map(_message, events))
    for event, at in zip(events, times, strict=True):
        kind = label(event, "type")
        transcript.fields |= event
        if message := _message(event):
            if _is_from_the_harness(event, message):
                message = message | {"role": "system"}
            reply_id = label(message, "id")
            reply = add_message(transcript, message, replies.get(reply_id), at)
            written.after_message()
            if reply and reply_id:
                replies[reply_id] = reply
        elif kind == "result":
            results.append(event)
        elif kind not in _BOOKKEEPING:
            transcript.notes.append(f"stream events of type {kind[:60]!a} were left out")
    if results:
        _add_ending(transcript, results)
    fields = transcript.fields
    is_claude_code = "claude_code_version" in fields or "parentUuid" in fields
    transcript.agent = label(fields, "agent") or ("claude-code" if is_claude_code else "")
    transcript.version = label(fields, "claude_code_version", "version")
    return transcript


def _message(event: Fields) -> Fields | None:
    if event.get("type") == "system" and "subtype" in event:
        return None
    return next(filter(is_message, (event.get("message"), event.get("payload"), event)), None)


def _is_from_the_harness(event: Fields, message: Fields) -> bool:
    """A nested agent's prompt, or text that the harness added, is not the user speaking."""
    marks = ("parent_tool_use_id", "isSidechain", "isMeta", "isSynthetic")
    return message.get("role") == "user" and any(event.get(mark) for mark in marks)


def _add_ending(transcript: Transcript, results: list[Fields]) -> None:
    last = results[-1]
    subtype = label(last, "subtype")
    if last.get("is_error") is True or subtype.startswith("error"):
        error = stated_error(last.get("result") or last.get("errors") or subtype, "flow", subtype)
        at_limit = subtype.startswith("error_max")
        transcript.error = error.model_copy(update={"kind": "limit"}) if at_limit else error
    else:
        transcript.output = last.get("result")
    if len(results) > 1:  # their totals may or may not include each other
        return
    transcript.set_cost(number(first(last, "total_cost_usd", "cost_usd")))
    # A reply's events are written before it ends, so they undercount its output.
    metered = [(reply, reply.usage) for reply in transcript.replies() if reply.usage]
    if metered and (total := usage_of(last.get("usage"))):
        missing = total.output_tokens - sum(usage.output_tokens for _, usage in metered)
        reply, usage = metered[-1]
        written = usage.output_tokens + max(missing, 0)
        reply.usage = usage.model_copy(update={"output_tokens": written})


CLAUDE_CODE = Format(_CLAUDE_CODE, _is_claude_code, _read_claude_code, _join, is_line=True)
MESSAGES = Format(
    "a message a line",
    _is_message,
    _read_event,
    _join_messages,
    is_line=True,
    is_generic=True,
    columns="role content tool_calls tool_call_id thread_id",
)
