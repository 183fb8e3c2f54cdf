"""MLflow's traces, versions 2 and 3, alone or as rows of `search_traces`."""

from collections.abc import Iterator

from backtrail.engine.importers.conventions import Role
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    decoded,
    first,
    label,
    literal,
    number,
    objects_in,
    parsed,
    usage_from,
    usage_of,
)
from backtrail.engine.importers.formats.format import Format, NoRun, Origin
from backtrail.engine.importers.formats.platforms import read_platform_trace, step_attributes
from backtrail.engine.importers.scores import Score
from backtrail.engine.importers.spans import Span, read_span
from backtrail.engine.importers.transcript import Transcript

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("CHAT_MODEL", "LLM"), "model"),
    **dict.fromkeys(("AGENT", "CHAIN", "WORKFLOW"), "agent"),
    "TOOL": "tool",
}


def _claims(record: Fields, origin: Origin) -> bool:
    if "info" in record and "spans" in as_object(record.get("data")):
        return bool(label(as_object(record["info"]), "trace_id", "request_id"))
    return "spans" in record and ("trace_metadata" in record or "request_metadata" in record)


def _read(record: Fields, origin: Origin) -> Iterator[Transcript]:
    record = as_object(parsed(record.get("trace"))) or record
    info = as_object(record.get("info")) or record
    listed = objects_in(literal(as_object(record.get("data", record)).get("spans")))
    if not listed:
        raise NoRun("MLflow traces came without their spans, and were left out")
    spans = list(map(_span, listed))
    tags = as_object(literal(info.get("tags")))
    own = {name: value for name, value in tags.items() if not name.startswith("mlflow.")}
    transcript = read_platform_trace(spans, own)
    transcript.id = label(info, "trace_id", "request_id") or transcript.id
    transcript.agent = transcript.agent or label(tags, "mlflow.traceName") or spans[0].name
    transcript.fields = info | transcript.fields
    for each in objects_in(literal(info.get("assessments"))):
        value = as_object(each.get("feedback")).get("value")
        if value is not None and each.get("valid") is not False:  # else it was overridden
            name = label(each, "assessment_name", "name")
            transcript.scores.append(Score(name, value, label(each, "rationale")))
    yield transcript


def _span(raw: Fields) -> Span:
    span = read_span(raw, {})
    own = {
        name.removeprefix("mlflow."): decoded(value)  # each is JSON text
        for name, value in span.attributes.items()
        if name.startswith("mlflow.")
    }
    given, output = own.get("spanInputs"), own.get("spanOutputs")
    counts = "input_tokens", "output_tokens", "cache_read_input_tokens"
    attributes = step_attributes(
        _ROLES.get(label(own, "spanType")),
        given,
        output,
        label(own, "llm.model") or label(as_object(given), "model"),
        usage_from(as_object(own.get("chat.tokenUsage")), *counts)
        or usage_of(first(as_object(output), "usage", "usage_metadata")),
        number(as_object(own.get("llm.cost")).get("total_cost")),
    )
    return span._replace(attributes=attributes)


_COLUMNS = "trace trace_id request_id spans trace_metadata request_metadata tags assessments"
FORMAT = Format("MLflow", _claims, _read, columns=_COLUMNS)
