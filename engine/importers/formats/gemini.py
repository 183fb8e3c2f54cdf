"""Gemini CLI's chat sessions: one object, or a header and then a line for each change."""

from collections.abc import Iterator

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    first,
    label,
    moment,
    objects_in,
    stated_moment,
    tokens,
)
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.messages import text_of
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript
from backtrail.events import Usage

_NAME = "Gemini CLI"


def _is_header(record: Fields) -> bool:
    return "projectHash" in record and "sessionId" in record


def _claims(record: Fields, origin: Origin) -> bool:
    if origin.opened_by == _NAME and "messages" not in record and "projectHash" not in record:
        return ("id" in record and "type" in record) or any(key[:1] == "$" for key in record)
    return _is_header(record)


def _read(record: Fields, origin: Origin) -> Iterator[Piece]:
    if _is_header(record):
        # Resuming a .json chat copies it into a .jsonl file, so one chat may be in two files.
        origin.open_session(_NAME, label(record, "sessionId"), label(record, "startTime"))
    yield Piece(origin.session, record)


def _join(lines: list[Fields]) -> Transcript:
    header = lines[0]
    transcript = Transcript(
        id=label(header, "sessionId"),
        digest=fingerprint(lines[0] if len(lines) == 1 else lines),
        agent="gemini-cli",
        started_at=stated_moment(header, "startTime"),
        fields=header,
        id_may_repeat=True,  # one session may be saved as several chats
    )
    # A message is written again when it changes. What `$set`, `$patch` and `$rewindTo` do to it
    # later, such as masking its results, changes what the model is sent and not what happened.
    messages: dict[str, Fields] = {}
    for line in lines:
        for message in [line] if "type" in line else objects_in(line.get("messages")):
            messages[label(message, "id") or str(len(messages))] = message
        for message in objects_in(as_object(line.get("$set")).get("messages")):
            messages.setdefault(label(message, "id") or str(len(messages)), message)
    for message in messages.values():
        kind, at = message.get("type"), moment(message.get("timestamp"))
        if kind == "gemini":
            _add_reply(transcript, message, at)
            transcript.error = None
        elif kind == "error":
            transcript.error = stated_error(text_of(message.get("content")), "flow")
        elif text := text_of(message.get("content")):
            is_typed = kind == "user" and not text.startswith("<session_context>")
            transcript.turns.append(Said("user" if is_typed else "system", text, at))
    return transcript


def _add_reply(transcript: Transcript, message: Fields, at: float | None) -> None:
    thoughts = (label(thought, "description") for thought in objects_in(message.get("thoughts")))
    reply = Reply(
        text_of(message.get("content")), "\n".join(thoughts), model=label(message, "model"), at=at
    )
    if used := as_object(message.get("tokens")):
        reply.usage = Usage(
            input_tokens=tokens(used.get("input"), used.get("tool")),
            output_tokens=tokens(used.get("output"), used.get("thoughts")),
            cached_tokens=tokens(used.get("cached")),
        )
    transcript.turns.append(reply)
    for made in objects_in(message.get("toolCalls")):
        call = Call(label(made, "id"), label(made, "name"), made.get("args"), result=_result(made))
        transcript.ask(reply, call)


def _result(call: Fields) -> Result | None:
    """A call that was cancelled, or still waits, has none."""
    if call.get("status") not in ("success", "error"):
        return None
    result = objects_in(call.get("result")) or [as_object(call.get("result"))]
    parts = (as_object(part.get("functionResponse")) for part in result)
    response = as_object(next(filter(None, parts), {}).get("response"))
    output = first(response, "error", "output") or response or call.get("resultDisplay")
    return Result(output, call["status"] == "error", at=moment(call.get("timestamp")))


FORMAT = Format(_NAME, _claims, _read, _join)
