"""A conversation that is written an event or a message at a time, as Claude Code writes it."""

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
from backtrail.engine.importers.messages import add_message, is_message
from backtrail.engine.importers.transcript import Reply, Transcript
from backtrail.engine.importers.written_calls import WrittenCalls

_CONVERSATION_KEYS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "run_id"),
)
_ECHOES = {"tool_use_result", "toolUseResult"}
_BOOKKEEPING = {
    *("system", "rate_limit_event", "stream_event", "progress", "tool_progress", "attachment"),
    *("summary", "file-history-snapshot", "queue-operation"),
}


def conversation_id(event: Fields) -> str:
    """Return the id of the conversation that the event belongs to, if it has one."""
    return label(event, *_CONVERSATION_KEYS)


def event_id(event: Fields) -> str:
    """Return the event's own id, if it has one."""
    return label(event, "uuid")


def without_echo(event: Fields) -> Fields:
    """Drop the second copy that Claude Code writes of each tool result."""
    return {key: value for key, value in event.items() if key not in _ECHOES}


def is_stream_event(record: Fields) -> bool:
    """Tell whether the record is a single event or message of a conversation."""
    if "messages" in record:
        return False
    kind, conversation = label(record, "type"), conversation_id(record)
    if is_message(record) or kind in _BOOKKEEPING or (kind == "result" and "subtype" in record):
        return True
    if _message(record):
        return bool(kind or conversation) or not find_messages(record | {"message": None})
    return bool(kind and conversation) and not find_messages(record)


def read_stream(events: list[Fields]) -> Transcript:
    """Return the transcript of one conversation's events."""
    times = [moment(first(event, "timestamp", "created_at")) for event in events]
    transcript = Transcript(
        id=conversation_id(events[0]),
        digest=fingerprint([event_id(event) or event for event in events]),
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
