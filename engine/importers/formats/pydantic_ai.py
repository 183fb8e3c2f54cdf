"""Pydantic AI's `all_messages_json`: requests and responses, each a list of parts."""

from collections.abc import Iterator

from backtrail.engine.importers.chats import described
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    first,
    label,
    moment,
    number,
    objects_in,
    parsed,
    usage_from,
)
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.transcript import Call, Reply, Result, Said, Transcript
from backtrail.events import Json

_NAME = "Pydantic AI"
_ANSWER_ACCEPTED = "Final result processed."


def _is_message(record: Fields) -> bool:
    return "parts" in record and record.get("kind") in ("request", "response")


def _messages_in(record: Fields) -> list[Fields]:
    listed = first(record, "messages", "all_messages", "message_history")
    if isinstance(listed, str) and '"part_kind"' not in listed:  # spares parsing other formats
        return []
    listed = parsed(listed)
    is_ours = isinstance(listed, list) and listed and _is_message(as_object(listed[0]))
    return objects_in(listed) if is_ours else []


def _read_run(record: Fields, origin: Origin) -> Iterator[Transcript]:
    yield _with_messages(described(record), _messages_in(record))


def _join(messages: list[Fields]) -> Transcript:
    # The first message stays the same as the conversation grows.
    name = label(messages[0], "run_id") or fingerprint(messages[0])
    transcript = Transcript(id=name, digest=fingerprint(messages), id_may_repeat=True)
    return _with_messages(transcript, messages)


def _with_messages(transcript: Transcript, messages: list[Fields]) -> Transcript:
    transcript.agent = transcript.agent or "pydantic-ai"
    instructions = ""
    for message in messages:
        if message.get("kind") == "response":
            _add_response(transcript, message)
            continue
        if (sent := label(message, "instructions")) not in ("", instructions):
            transcript.turns.append(Said("system", instructions := sent))
        for part in objects_in(message.get("parts")):
            _add_request_part(transcript, part)
    # A structured answer is sent as a call of an output tool, which is no work of the agent's.
    for reply in transcript.replies():
        answers = [c for c in reply.calls if c.result and c.result.output == _ANSWER_ACCEPTED]
        reply.calls = [call for call in reply.calls if call not in answers]
        transcript.output = answers[0].args if answers else None
    return transcript


def _add_response(transcript: Transcript, message: Fields) -> None:
    used = as_object(message.get("usage"))
    reply = Reply(
        model=label(message, "model_name"),
        usage=usage_from(used, "input_tokens", "output_tokens", "cache_read_tokens")
        or usage_from(used, "request_tokens", "response_tokens"),
        cost=number(used.get("cost")),
        at=moment(message.get("timestamp")),
    )
    transcript.turns.append(reply)
    for part in objects_in(message.get("parts")):
        if (kind := part.get("part_kind")) == "text":
            reply.text += label(part, "content")
        elif kind == "thinking":
            reply.thinking += label(part, "content")
        elif kind == "tool-call":
            names = label(part, "tool_call_id"), label(part, "tool_name")
            transcript.ask(reply, Call(*names, parsed(part.get("args") or {})))


def _add_request_part(transcript: Transcript, part: Fields) -> None:
    kind, content, at = part.get("part_kind"), part.get("content"), moment(part.get("timestamp"))
    if kind in ("tool-return", "retry-prompt") and (tool := label(part, "tool_name")):
        failed = kind == "retry-prompt" or part.get("outcome") not in (None, "success", "skipped")
        transcript.answer(label(part, "tool_call_id"), tool, Result(content, failed, at=at))
    elif text := _text(content):
        transcript.turns.append(Said("user" if kind == "user-prompt" else "system", text, at))


def _text(content: Json) -> str:
    return "\n".join(
        item
        if isinstance(item, str)
        else label(as_object(item), "content", "msg") or f"[{label(as_object(item), 'kind')}]"
        for item in (content if isinstance(content, list) else [content or ""])
    )


MESSAGES = Format(
    _NAME,
    lambda record, _: _is_message(record),
    lambda record, origin: [Piece(origin.batch, record)],
    _join,
    is_line=True,
)
RUNS = Format(_NAME, lambda record, _: bool(_messages_in(record)), _read_run)
