"""Langfuse: a trace with its observations, or rows of its tables of traces, observations, scores.

The UI writes camelCase, and the Python SDK and exports to storage write snake_case.
"""

from collections.abc import Iterator

from pydantic.alias_generators import to_camel

from backtrail.engine.importers.conventions import AGENT_NAME, CALL_ID, Role, role_of
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    decoded,
    first,
    is_set,
    label,
    moment,
    number,
    objects_in,
    parsed,
    snake_cased,
    stated_moment,
    tokens,
)
from backtrail.engine.importers.formats.format import Format, NoRun, Origin, Piece
from backtrail.engine.importers.formats.platforms import read_platform_trace, step_attributes
from backtrail.engine.importers.payloads import answer_in, question_in
from backtrail.engine.importers.scores import Score
from backtrail.engine.importers.spans import Span
from backtrail.engine.importers.transcript import Transcript
from backtrail.events import Json, Usage

_ROLES: dict[str, Role | None] = {
    "GENERATION": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "CHAIN": "agent",
    **dict.fromkeys(("SPAN", "EVENT", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")),
}
_TRACE_MARKS = frozenset({"htmlPath", "html_path", "bookmarked"})
_KEPT_ATTRIBUTES = *AGENT_NAME, *CALL_ID, "gen_ai.tool.name", "tool.name", "final_result"
_OBSERVATION = """id trace_id parent_observation_id is_root_observation type name start_time
    end_time level status_message input output metadata model provided_model_name usage_details
    usage input_usage output_usage prompt_tokens completion_tokens cost_details total_cost
    calculated_total_cost trace_name session_id version release"""
"""The fields of an observation that are read, out of some fifty."""
_SPELLINGS = {spelt: name for name in _OBSERVATION.split() for spelt in (name, to_camel(name))}
_LISTS = frozenset(
    {"tags", "trace_tags", "traceTags", "input", "output", "metadata", "observations", "scores"}
    | {"tool_calls", "toolCalls", "tool_call_names", "toolCallNames", "comments"}
)
"""The columns that may hold a list of plain values, and are no score."""


def _table_of(row: Fields) -> str:
    if "traceId" in row or "trace_id" in row:
        if "type" in row and ("startTime" in row or "start_time" in row):
            return "observations" if label(row, "type").strip('"') in _ROLES else ""
        if "dataType" in row or "data_type" in row:
            return "scores"
    if "timestamp" not in row or "id" not in row:
        return ""
    if "source" in row and ("dataType" in row or "data_type" in row):
        return "scores"
    is_trace = "observations" in row or not _TRACE_MARKS.isdisjoint(row)
    return "traces" if is_trace else ""


def _claims(record: Fields, origin: Origin) -> bool:
    if "trace" in record and _table_of(as_object(record["trace"])) == "traces":
        return True
    return bool(_table_of(record))


def _read(record: Fields, origin: Origin) -> Iterator[Transcript | Piece]:
    if not (table := _table_of(record)):
        record = record["trace"] | {key: rows for key, rows in record.items() if key != "trace"}
        table = _table_of(record)
    if label(record, "start_time", "startTime", "timestamp").startswith('"'):
        # The UI writes a date to CSV as JSON, and some versions write all text so.
        record = {name: decoded(cell) for name, cell in record.items()}
    row = _observation(record) if table == "observations" else snake_cased(record)
    if table == "traces" and (observations := objects_in(parsed(row.pop("observations", None)))):
        yield _join([(table, row), *(("observations", _observation(o)) for o in observations)])
        return
    if not (trace := label(row, "id" if table == "traces" else "trace_id")):
        raise NoRun(f"Langfuse {table} belong to no trace, and were left out")
    yield Piece(trace, (table, row))
    if table == "traces" or "traceTags" in record or "comments" in record:
        yield from (Piece(trace, ("scores", score)) for score in _score_columns(record))


def _observation(record: Fields) -> Fields:
    return {_SPELLINGS[name]: value for name, value in record.items() if name in _SPELLINGS}


def _score_columns(record: Fields) -> Iterator[Fields]:
    """A table from the UI has a column for each name of a score, with a list of its values."""
    for name, cell in record.items():
        if name not in _LISTS and isinstance(values := parsed(cell), list):
            plain = (value for value in values if isinstance(value, str | int | float))
            yield from ({"name": name, "value": value} for value in plain)


def _join(rows: list[tuple[str, Fields]]) -> Transcript:
    trace = next((row for table, row in reversed(rows) if table == "traces"), {})
    observations = [row for table, row in rows if table == "observations"]
    trace_id = label(trace, "id") or label(rows[0][1], "trace_id")
    graded = [row for table, row in rows if table == "scores"]
    graded += map(snake_cased, objects_in(parsed(trace.get("scores"))))
    scores = list(map(_score, sorted(graded, key=lambda row: moment(row.get("timestamp")) or 0)))
    if not (trace or observations):
        return Transcript(id=trace_id, scores=scores, is_only_scores=True)

    ids = {label(row, "id") for row in observations}
    spans = [_span(trace_id, row, ids) for row in observations]
    given, output = decoded(trace.get("input")), decoded(trace.get("output"))
    if not observations:
        at, whole = stated_moment(trace, "timestamp"), step_attributes("agent", given, output)
        spans = [Span(trace_id, trace_id, "", "", at, at, whole, {}, [], False, "")]
    roots = (row for row, span in zip(observations, spans, strict=False) if not span.parent_id)
    root = next(roots, {})
    transcript = read_platform_trace(spans, as_object(parsed((trace or root).get("metadata"))))
    if not observations:
        transcript.notes.append(
            "Langfuse traces came without their observations, so their tool calls are unknown"
        )
    transcript.input = question_in(given) or transcript.input
    transcript.output = transcript.output if output is None else answer_in(output)
    name = label(trace, "name") or label(root or rows[0][1], "trace_name") or label(root, "name")
    transcript.agent = transcript.agent or name
    transcript.version = label(trace or root, "version", "release")
    transcript.fields = trace | transcript.fields
    transcript.scores = scores
    if session := label(trace or root, "session_id"):
        transcript.metadata["conversation_id"] = session
    return transcript


def _span(trace_id: str, row: Fields, ids: set[str]) -> Span:
    source = _source_attributes(row["metadata"]) if "metadata" in row else {}
    kind, parent = label(row, "type"), label(row, "parent_observation_id")
    if parent not in ids and is_set(row.get("is_root_observation")):
        parent = ""  # it is a span of some other service
    attributes = (
        {name: source[name] for name in _KEPT_ATTRIBUTES if name in source} if source else {}
    )
    span = Span(
        trace_id=trace_id,
        id=label(row, "id"),
        parent_id=parent,
        name=label(row, "name"),
        start=stated_moment(row, "start_time"),
        end=moment(row.get("end_time")),
        attributes=attributes,
        resource={},
        events=[],
        failed=row.get("level") == "ERROR",
        status_message=label(row, "status_message"),
    )
    role = _ROLES.get(kind)
    if kind == "SPAN" and source:  # early versions have no other type, but keep the attributes
        role = role_of(span._replace(attributes=source))
    if kind == "AGENT" and parent:
        attributes.setdefault("agent.name", span.name)
    given, output = decoded(row.get("input")), decoded(row.get("output"))
    if role == "model":
        model = label(row, "model", "provided_model_name")
        attributes |= step_attributes(role, given, output, model, _usage(row), _cost(row))
    else:
        attributes |= step_attributes(role, given, output)
    return span


def _source_attributes(metadata: Json) -> Fields:
    """Return the attributes of the OpenTelemetry span that an observation was made from."""
    return as_object(parsed(as_object(parsed(metadata)).get("attributes")))


def _usage(row: Fields) -> Usage | None:
    """Kinds such as `input_cache_read` are counted beside `input`, not within it."""
    used = as_object(parsed(row.get("usage_details"))) or as_object(parsed(row.get("usage")))
    read = written = cached = 0
    for kind, count in used.items():
        if "cost" not in kind and (stated := tokens(count)):
            read += stated * ("input" in kind)
            written += stated * ("output" in kind)
            cached += stated * ("cache_read" in kind or "cached" in kind)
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


_COLUMNS = f"{_OBSERVATION} timestamp bookmarked source data_type value string_value comment"
FORMAT = Format("Langfuse", _claims, _read, _join, columns=_COLUMNS)
