"""Sessions of the pi coding agent. Every branch counts, since its calls were really made."""

from collections.abc import Iterator

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    label,
    number,
    objects_in,
    stated_moment,
    tokens,
)
from backtrail.engine.importers.formats.format import FORK_HISTORY, Format, Origin, Piece
from backtrail.engine.importers.messages import text_of
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript
from backtrail.events import Usage

_NAME = "pi"


def _is_header(record: Fields) -> bool:
    return record.get("type") == "session" and "id" in record and "cwd" in record


def _claims(record: Fields, origin: Origin) -> bool:
    is_entry = origin.opened_by == _NAME and "type" in record and "timestamp" in record
    return is_entry or _is_header(record)


def _read(record: Fields, origin: Origin) -> Iterator[Piece]:
    if _is_header(record):
        origin.open_session(_NAME, label(record, "id"))
    yield Piece(origin.session, record)


def _join(entries: list[Fields]) -> Transcript:
    header = entries[0]
    transcript = Transcript(
        id=label(header, "id"),
        digest=fingerprint([header, len(entries), entries[-1]]),
        agent="pi",
        fields=header,
    )
    asked, own = None, _own_entries(entries)
    transcript.notes += [FORK_HISTORY] * (len(own) < len(entries))
    for entry in own:
        message, at = as_object(entry.get("message")), stated_moment(entry, "timestamp")
        role, content = message.get("role"), message.get("content")
        if role == "user":
            transcript.turns.append(Said("user", text := text_of(content), at))
            asked = asked or text
        elif role == "toolResult":
            result = Result(text_of(content), message.get("isError") is True, at=at)
            transcript.answer(label(message, "toolCallId"), label(message, "toolName"), result)
        elif role == "assistant" and (content or message.get("stopReason") != "aborted"):
            _add_reply(transcript, message, at)
            transcript.input = transcript.input or asked
        elif role == "assistant":
            asked = None  # the user took it back before any reply
        elif text := label(entry, "summary") or text_of(content or entry.get("content")):
            transcript.turns.append(Said("system", text, at))
    return transcript


def _own_entries(entries: list[Fields]) -> list[Fields]:
    """A fork begins with copies of its parent's entries, which keep their times."""
    is_fork = label(entries[0], "parentSession", "branchedFrom")
    if not (forked_at := is_fork and stated_moment(entries[0], "timestamp")):
        return entries
    return [e for e in entries if (stated_moment(e, "timestamp") or forked_at) >= forked_at]


def _add_reply(transcript: Transcript, message: Fields, at: float | None) -> None:
    parts = objects_in(message.get("content"))
    reply = Reply(
        text="\n".join(label(part, "text") for part in parts if "text" in part),
        thinking="\n".join(label(part, "thinking") for part in parts if "thinking" in part),
        model=label(message, "model"),
        at=at,
    )
    if used := as_object(message.get("usage")):
        reply.cost = number(as_object(used.get("cost")).get("total"))
        reply.usage = Usage(
            input_tokens=tokens(used.get("input"), used.get("cacheRead"), used.get("cacheWrite")),
            output_tokens=tokens(used.get("output")),
            cached_tokens=tokens(used.get("cacheRead")),
        )
    if message.get("stopReason") == "error":
        reply.error = stated_error(message.get("errorMessage"), "thought")
    transcript.error = reply.error
    transcript.turns.append(reply)
    for part in parts:
        if part.get("type") == "toolCall":
            call = Call(label(part, "id"), label(part, "name"), part.get("arguments"))
            transcript.ask(reply, call)


FORMAT = Format(_NAME, _claims, _read, _join, is_line=True)
