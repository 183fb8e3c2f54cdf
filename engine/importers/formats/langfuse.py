"""Langfuse: a trace with its observations, or rows of its tables of traces, observations, scores.

The UI writes camelCase, and the Python SDK and exports to storage write snake_case.
"""

from collections.abc import Iterator

from backtrail.engine.importers.conventions import AGENT_NAME, CALL_ID, Role, role_of
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    decoded,
    first,
    label,
    moment,
    number,
    objects_in,
    parsed,
    snake_cased,
    stated_moment,
    tokens,
)
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.formats.platforms import read_platform_trace, step_attributes
from backtrail.engine.importers.payloads import answer_in, question_in
from backtrail.engine.importers.scores import Score
from backtrail.engine.importers.spans import Span
from backtrail.engine.importers.transcript import Transcript
from backtrail.events import Usage

_ROLES: dict[str, Role | None] = {
    "GENERATION": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "CHAIN": "agent",
    **dict.fromkeys(("SPAN", "EVENT", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")),
}
_TRACE_MARKS = frozenset({"htmlPath", "html_path", "bookmarked"})
_KEPT_ATTRIBUTES = *AGENT_NAME, *CALL_ID, "gen_ai.tool.name", "tool.name", "final_result"


def _table_of(row: Fields) -> str:
    if "traceId" in row or "trace_id" in row:
        if label(row, "type") in _ROLES and ("startTime" in row or "start_time" in row):
            return "observations"
        if "dataType" in row or "data_type" in row:
            return "scores"
    if "timestamp" not in row or "id" not in row:
        return ""
    is_trace = "observations" in row or not _TRACE_MARKS.isdisjoint(row)
    return "traces" if is_trace else ""


def _claims(record: Fields, origin: Origin) -> bool:
    return bool(_table_of(record)) or _table_of(as_object(record.get("trace"))) == "traces"


def _read(record: Fields, origin: Origin) -> Iterator[Transcript | Piece]:
    if not _table_of(record):
        record = record["trace"] | {key: rows for key, rows in record.items() if key != "trace"}
    table, row = _table_of(record), snake_cased(record)
    if table != "traces":
        yield Piece(label(row, "trace_id"), (table, row))
    elif observations := objects_in(parsed(row.pop("observations", None))):
        yield _join([(table, row), *(("observations", snake_cased(o)) for o in observations)])
    else:
        yield Piece(label(row, "id"), (table, row))


def _join(rows: list[tuple[str, Fields]]) -> Transcript:
    trace = next((row for table, row in reversed(rows) if table == "traces"), {})
    observations = [row for table, row in rows if table == "observations"]
    trace_id = label(trace, "id") or label(rows[0][1], "trace_id")
    graded = [row for table, row in rows if table == "scores"]
    graded += map(snake_cased, objects_in(parsed(trace.get("scores"))))
    scores = list(map(_score, sorted(graded, key=lambda row: moment(row.get("timestamp")) or 0)))
    if not (trace or observations):
        return Transcript(id=trace_id, scores=scores, is_only_scores=True)

    spans = [_span(trace_id, row) for row in observations]
    given, output = decoded(trace.get("input")), decoded(trace.get("output"))
    if not observations:
        at, whole = stated_moment(trace, "timestamp"), step_attributes("agent", given, output)
        spans = [Span(trace_id, trace_id, "", "", at, at, whole, {}, [], False, "")]
    root = next((row for row in observations if not row.get("parent_observation_id")), {})
    transcript = read_platform_trace(spans, as_object(parsed((trace or root).get("metadata"))))
    if not observations:
        transcript.notes.append(
            "Langfuse traces came without their observations, so their tool calls are unknown"
        )
    transcript.input = question_in(given) or transcript.input
    transcript.output = transcript.output if output is None else answer_in(output)
    transcript.agent = transcript.agent or label(trace, "name") or label(root, "trace_name", "name")
    transcript.version = label(trace or root, "version", "release")
    transcript.fields = trace | transcript.fields
    transcript.scores = scores
    if session := label(trace or root, "session_id"):
        transcript.metadata["conversation_id"] = session
    return transcript


def _span(trace_id: str, row: Fields) -> Span:
    source = as_object(parsed(as_object(parsed(row.get("metadata"))).get("attributes")))
    span = Span(
        trace_id=trace_id,
        id=label(row, "id"),
        parent_id=label(row, "parent_observation_id"),
        name=label(row, "name"),
        start=stated_moment(row, "start_time"),
        end=moment(row.get("end_time")),
        attributes=source,
        resource={},
        events=[],
        failed=row.get("level") == "ERROR",
        status_message=label(row, "status_message"),
    )
    # Early versions have no type for tools and agents, but keep the span's own attributes.
    role = _ROLES.get(label(row, "type")) or (
        role_of(span) if source and row.get("type") == "SPAN" else None
    )
    attributes = {name: source[name] for name in _KEPT_ATTRIBUTES if name in source}
    if row.get("type") == "AGENT" and span.parent_id:
        attributes.setdefault("agent.name", span.name)
    given, output = decoded(row.get("input")), decoded(row.get("output"))
    model = label(row, "model", "provided_model_name")
    spent = (_usage(row), _cost(row)) if role == "model" else (None, None)
    return span._replace(
        attributes=attributes | step_attributes(role, given, output, model, *spent)
    )


def _usage(row: Fields) -> Usage | None:
    """Kinds such as `input_cache_read` are counted beside `input`, not within it."""
    used = as_object(parsed(row.get("usage_details"))) or as_object(parsed(row.get("usage")))
    read = tokens(
        *(count for kind, count in used.items() if "input" in kind and "cost" not in kind)
    )
    written = tokens(*(n for kind, n in used.items() if "output" in kind and "cost" not in kind))
    cached = tokens(*(n for kind, n in used.items() if "cache_read" in kind or "cached" in kind))
    read = read or tokens(first(row, "input_usage", "prompt_tokens"))
    written = written or tokens(first(row, "output_usage", "completion_tokens"))
    usage = Usage(input_tokens=read, output_tokens=written, cached_tokens=cached)
    return usage if read or written else None


def _cost(row: Fields) -> float | None:
    """Langfuse writes 0 where it has no price for the model."""
    stated = number(as_object(parsed(row.get("cost_details"))).get("total"))
    return stated or number(first(row, "total_cost", "calculated_total_cost")) or None


def _score(row: Fields) -> Score:
    value = number(row.get("value"))
    if row.get("data_type") == "CATEGORICAL" or value is None:
        return Score(label(row, "name"), label(row, "string_value", "value"), label(row, "comment"))
    is_flag = row.get("data_type") == "BOOLEAN"
    return Score(label(row, "name"), bool(value) if is_flag else value, label(row, "comment"))


FORMAT = Format("Langfuse", _claims, _read, _join)
