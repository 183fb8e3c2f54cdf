"""The OpenAI Agents SDK's traces and spans, as their `export` methods give them."""

from collections.abc import Iterator

from backtrail.engine.importers.conventions import Role
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    label,
    moment,
    parsed,
    stated_moment,
    usage_of,
)
from backtrail.engine.importers.formats.format import Format, NoRun, Origin, Piece
from backtrail.engine.importers.formats.platforms import read_platform_trace, step_attributes
from backtrail.engine.importers.spans import Span
from backtrail.engine.importers.transcript import Transcript

_ROLES: dict[str, Role] = {
    "agent": "agent",
    "generation": "model",
    "response": "model",
    "function": "tool",
}


def _claims(record: Fields, origin: Origin) -> bool:
    kind = record.get("object")
    return (kind == "trace" and "workflow_name" in record) or kind == "trace.span"


def _read(record: Fields, origin: Origin) -> Iterator[Piece]:
    yield Piece(label(record, "trace_id", "id"), record)


def _join(records: list[Fields]) -> Transcript:
    trace = next((record for record in records if record["object"] == "trace"), {})
    if not (spans := [_span(record) for record in records if record["object"] != "trace"]):
        raise NoRun("traces came without their spans, and were left out")
    transcript = read_platform_trace(spans, as_object(parsed(trace.get("metadata"))))
    transcript.agent = transcript.agent or label(trace, "workflow_name")
    if group := label(trace, "group_id"):
        transcript.metadata["conversation_id"] = group
    if transcript.input is None and not transcript.has_input():
        transcript.notes.append("traces lack their input, which the SDK leaves out of responses")
    return transcript


def _span(record: Fields) -> Span:
    data, error = (as_object(parsed(record.get(name))) for name in ("span_data", "error"))
    role, name = _ROLES.get(label(data, "type")), label(data, "name", "type")
    given, output = data.get("input"), data.get("output") or data.get("response")
    attributes = step_attributes(
        role, given, output, label(data, "model"), usage_of(data.get("usage"))
    )
    cause = label(as_object(error.get("data")), "error") or label(error, "message")
    if error and role == "tool" and "redacted" not in cause:  # else the model was told more
        attributes["output.value"] = cause
    return Span(
        trace_id=label(record, "trace_id"),
        id=label(record, "id"),
        parent_id=label(record, "parent_id"),
        name=name,
        start=stated_moment(record, "started_at"),
        end=moment(record.get("ended_at")),
        attributes=attributes | ({"agent.name": name} if role == "agent" else {}),
        resource={},
        events=[],
        failed=bool(error),
        status_message=cause,
    )


FORMAT = Format("OpenAI Agents SDK", _claims, _read, _join)
