"""A conversation that is written an event or a message at a time, as Claude Code writes it."""

import heapq
import re
from collections.abc import Iterator
from itertools import pairwise

from backtrail.engine.importers.chats import find_messages
from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    first,
    label,
    number,
    stated_moment,
    usage_of,
)
from backtrail.engine.importers.formats import mini_swe_agent
from backtrail.engine.importers.formats.format import FORK_HISTORY, Format, NoRun, Origin, Piece
from backtrail.engine.importers.messages import add_message, is_message, role_in, text_of, unwrapped
from backtrail.engine.importers.tasks import own_task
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
_SUBAGENT_NOTE, _INDEX = "agent-*.meta.json", "sessions-index.json"
_COMMAND = re.compile(r"<(?:command-name|command-message|bash-input)>")
_COMMAND_OUTPUT = re.compile(r"<(?:local-command|bash)-std(?:out|err)>")


def _is_claude_code(record: Fields, origin: Origin) -> bool:
    if not (kind := label(record, "type")):
        return origin.path.match(_SUBAGENT_NOTE) or (
            origin.path.name == _INDEX and "entries" in record
        )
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
    if "type" not in record:
        raise NoRun("files that only describe Claude Code's sessions were left out")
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
        transcript = _join(events)
        transcript.task = own_task(transcript.fields)
        return transcript
    transcript = mini_swe_agent.read_trajectory({"messages": events})
    transcript.digest, transcript.format = fingerprint(events), mini_swe_agent.FORMAT.name
    return transcript


def _join(lines: list[Fields]) -> Transcript:
    events = [event for event in lines if "forkedFrom" not in event]
    times = [stated_moment(event, "timestamp", "created_at") for event in events]
    transcript = Transcript(
        id=label(lines[0], *_CONVERSATION_KEYS),
        digest=fingerprint([label(event, "uuid") or event for event in events]),
        started_at=min(filter(None, times), default=None),
        ended_at=max(filter(None, times), default=None),
        notes=[FORK_HISTORY] * (len(events) < len(lines)),
    )
    replies: dict[str, Reply] = {}  # one reply is written as an event for each of its parts
    results, last_own = [], None
    local = _local_commands(events)
    written = WrittenCalls(transcript, map(_message, events))
    for event, at in _in_order(events, times):
        kind, message = label(event, "type"), _message(event)
        if not message or role_in(unwrapped(message)) != "tool":  # a tool's success is no run's
            transcript.fields |= event
        if message:
            if id(event) in local or _is_from_the_harness(event, message):
                message = message | {"role": "system"}
            reply_id = label(message, "id")
            reply = add_message(transcript, message, replies.get(reply_id), at)
            written.after_message()
            if reply and reply_id:
                replies[reply_id] = reply
            if reply and event.get("isApiErrorMessage"):
                reply.error = stated_error(reply.text, "thought")
            if reply and not (event.get("isSidechain") or event.get("parent_tool_use_id")):
                last_own = reply
        elif kind == "result":
            results.append(event)
        elif kind not in _BOOKKEEPING:
            transcript.notes.append(f"stream events of type {kind[:60]!a} were left out")
    if last_own:  # a nested agent may go on after it
        transcript.error = last_own.error
        transcript.output = None if last_own.calls or last_own.error else last_own.text or None
    if results:
        _add_ending(transcript, results)
    fields = transcript.fields
    is_claude_code = "claude_code_version" in fields or "parentUuid" in fields
    transcript.agent = label(fields, "agent") or ("claude-code" if is_claude_code else "")
    transcript.tenant = label(fields, "tenant")
    transcript.version = label(fields, "claude_code_version", "version")
    return transcript


def _in_order(
    events: list[Fields], times: list[float | None]
) -> Iterator[tuple[Fields, float | None]]:
    """Nested agents have files of their own, which may be read before or after the session's."""

    def time_of(pair: tuple[Fields, float | None]) -> float:
        return pair[1] or 0

    timed = list(zip(events, times, strict=True))
    own = [(event, at) for event, at in timed if not (at and event.get("isSidechain"))]
    nested = [(event, at) for event, at in timed if at and event.get("isSidechain")]
    return iter(heapq.merge(own, sorted(nested, key=time_of), key=time_of) if nested else own)


def _local_commands(events: list[Fields]) -> set[int]:
    """Return the `id` of each command, such as /clear, that asks no model, and of its output."""
    found = set()
    for before, event in pairwise(events):
        if _COMMAND_OUTPUT.match(_typed(event)):
            found.add(id(event))
            if _COMMAND.match(_typed(before)):
                found.add(id(before))
    return found


def _typed(event: Fields) -> str:
    if "parentUuid" not in event or event.get("type") == "assistant":
        return ""
    return text_of((as_object(event.get("message")) or event).get("content"))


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
    columns="role content tool_calls tool_call_id is_error thread_id",
)
