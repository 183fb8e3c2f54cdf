"""Codex CLI's rollout files: a header, then items of the Responses API among other events."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    fingerprint,
    label,
    moment,
    parsed,
    stated_moment,
    usage_from,
)
from backtrail.engine.importers.formats.format import FORK_HISTORY, Format, Origin, Piece
from backtrail.engine.importers.messages import add_message, is_message, text_of
from backtrail.engine.importers.transcript import Reply, Result, Said, Transcript
from backtrail.events import Json

_Line: TypeAlias = tuple[str, Json, Json]
"""A line's kind, the time or id that goes with it, and its value."""

_NAME = "Codex CLI"
_ADDED_BY_CODEX = re.compile(r"<[a-z]+[_ ][a-z_ ]+>|<skill>|# AGENTS\.md instructions")
_AFTER_EDITOR_CONTEXT = "## My request for Codex:"
_UUID_7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)


def _is_header(record: Fields) -> bool:
    if record.get("type") == "session_meta":
        return "payload" in record
    # Early versions wrote the header and the items bare.
    return "instructions" in record and set(record) - {"git"} == {"id", "timestamp", "instructions"}


def _claims(record: Fields, origin: Origin) -> bool:
    if origin.opened_by == _NAME and ("payload" in record or "record_type" in record):
        return True
    return _is_header(record) or (origin.opened_by == _NAME and is_message(record))


def _read(record: Fields, origin: Origin) -> Iterator[Piece]:
    if _is_header(record):
        header = as_object(record.get("payload")) or record
        # A fork repeats its parent's header after its own.
        if not origin.session.endswith(f" {label(header, 'id')}"):
            origin.open_session(_NAME, f"{label(header, 'id')} {label(header, 'forked_from_id')}")
        yield Piece(origin.session, ("header", None, header))
        return
    payload = as_object(record.get("payload"))
    if record.get("type") == "turn_context" or payload.get("type") == "task_started":
        began = _made_at(label(payload, "turn_id")) or moment(payload.get("started_at"))
        yield Piece(origin.session, ("turn", began, None))
    if line := _line(record):
        yield Piece(origin.session, line)


def _made_at(uuid: str) -> float | None:
    """Return the time that a UUID of version 7 holds."""
    found = _UUID_7.match(uuid)
    return int(found[1] + found[2], 16) / 1000 if found else None


def _line(record: Fields) -> _Line | None:
    """Return what a line tells. Most events only repeat an item, and with all its output."""
    payload, outer = as_object(record.get("payload", record)), record.get("type")
    kind, item = label(payload, "type"), as_object(payload.get("item"))
    if outer == "turn_context":
        return "model", None, label(payload, "model")
    if outer == "token_usage_record":
        return "used", label(payload, "response_id"), as_object(payload.get("usage"))
    if outer != "event_msg":
        return ("item", moment(record.get("timestamp")), payload) if is_message(payload) else None
    if kind == "user_message" or item.get("type") == "UserMessage":
        return "typed", None, label(payload, "message") or text_of(item.get("content"))
    if kind == "token_count" and (info := as_object(payload.get("info"))):
        return "counted", info.get("total_token_usage"), as_object(info.get("last_token_usage"))
    if kind.endswith("_end") or "status" in item:
        return (
            "ended",
            label(item, "id") or label(payload, "call_id"),
            _ended_badly(item or payload),
        )
    if error := payload if kind == "error" else as_object(payload.get("error")):
        return "error", None, error.get("message")
    return None


def _join(lines: list[_Line]) -> Transcript:
    header = lines[0][2]
    transcript = Transcript(
        id=label(header, "id"),
        digest=fingerprint([header.get("id"), len(lines), lines[-1]]),
        agent="codex",
        version=label(header, "cli_version"),
        started_at=stated_moment(header, "timestamp"),
        fields=header,
    )
    model, failed, typed = "", dict[str, bool](), set[str]()
    counted, responses = None, set[str]()
    for kind, key, value in _own_lines(lines, transcript):
        if kind == "item" and (reply := add_message(transcript, value, at=key)):
            reply.model, transcript.error = model, None
        elif kind == "model":
            model = value
        elif kind == "typed":
            typed.add(value)
        elif kind == "ended":
            failed[key] = value
        elif kind == "error":
            transcript.error = stated_error(value, "thought")
        elif kind == "used" and value and not (key and key in responses):
            responses.add(key)
            _count(transcript, value)
        elif kind == "counted" and key != counted and not responses:  # a count is often repeated
            counted = key
            _count(transcript, value)
    for turn in transcript.turns:
        if isinstance(turn, Said) and turn.text not in typed and _ADDED_BY_CODEX.match(turn.text):
            turn.role = "system"
    opening = next(
        (t.text for t in transcript.turns if isinstance(t, Said) and t.role == "user"), ""
    )
    transcript.input = opening.partition(_AFTER_EDITOR_CONTEXT)[2].strip() or None
    for call in transcript.calls():
        if call.result:
            _settle(call.result, failed.get(call.id))
    return transcript


def _own_lines(lines: list[_Line], transcript: Transcript) -> list[_Line]:
    """A fork begins with a copy of its parent's lines. Only its turns' ids keep their old times."""
    if not transcript.fields.get("forked_from_id"):
        return lines
    forked_at = _made_at(transcript.id) or transcript.started_at or 0
    turns = {n: at for n, (kind, at, _) in enumerate(lines) if kind == "turn" and at}
    if not turns:
        transcript.notes.append("forked sessions do not show where their parents' history ends")
        return lines
    start = next((n for n, at in turns.items() if at >= forked_at), len(lines))
    transcript.notes += [FORK_HISTORY] * any(kind == "item" for kind, _, _ in lines[:start])
    # The fork may repeat the parent's last count, which must then be known.
    return [line for line in lines[:start] if line[0] == "counted"] + lines[start:]


def _count(transcript: Transcript, used: Fields) -> None:
    if reply := next((t for t in reversed(transcript.turns) if isinstance(t, Reply)), None):
        usage = usage_from(used, "input_tokens", "output_tokens", "cached_input_tokens")
        reply.add_usage(usage)


def _ended_badly(event: Fields) -> bool:
    result = as_object(event.get("result"))
    if "Err" in result or as_object(result.get("Ok", result)).get("isError"):
        return True
    if status := label(event, "status"):
        return status in ("failed", "declined")
    return event.get("success") is False or bool(event.get("exit_code"))


def _settle(result: Result, failed: bool | None) -> None:
    """Take a command's output out of its envelope, which holds the exit code."""
    body, code = as_object(parsed(result.output)), None
    if "output" in body and "metadata" in body:
        result.output, code = body["output"], as_object(body["metadata"]).get("exit_code")
    elif isinstance(result.output, str):
        head, is_wrapped, output = result.output.partition("\nOutput:")
        if is_wrapped and (found := _EXIT_CODE.search(head[:300])):
            result.output, code = output.removeprefix("\n"), int(found[1][:9])
    result.failed = bool(code) if failed is None and code is not None else failed
    if result.failed and code:
        result.output = f"Exit code {code}\n{text_of(result.output)}".strip()


FORMAT = Format(_NAME, _claims, _read, _join, is_line=True)
