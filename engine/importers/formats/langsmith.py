"""LangSmith's runs: as a list, as trees, or as the SDK's post and patch lines. A trace is a run."""

from collections.abc import Iterator

from backtrail.engine.importers.conventions import Role
from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    is_set,
    label,
    literal,
    moment,
    number,
    objects_in,
    stated_moment,
    usage_from,
    usage_of,
    values_at,
)
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.formats.platforms import read_platform_trace, step_attributes
from backtrail.engine.importers.payloads import messages_in
from backtrail.engine.importers.scores import Score
from backtrail.engine.importers.spans import Span
from backtrail.engine.importers.transcript import Transcript
from backtrail.errors import InvalidInput
from backtrail.events import Json, Usage

_ROLES: dict[str, Role] = {"llm": "model", "chat_model": "model", "tool": "tool", "chain": "agent"}
_UUID_LENGTH = 36


def _is_feedback(record: Fields) -> bool:
    return "feedback_source" in record and "key" in record and "run_id" in record


def _claims(record: Fields, origin: Origin) -> bool:
    if "dotted_order" in record or ("operation" in record and "trace_id" in record):
        return "id" in record
    if "run_type" in record:
        return "start_time" in record and ("id" in record or "run_id" in record)
    return _is_feedback(record)


def _read(record: Fields, origin: Origin) -> Iterator[Piece]:
    if _is_feedback(record):
        yield Piece(trace := label(record, "trace_id", "run_id"), record | {"trace_id": trace})
        return
    trace = label(record, "trace_id") or label(record, "dotted_order").split(".")[0][-_UUID_LENGTH:]
    if not trace and record.get("parent_run_id"):
        raise InvalidInput("a LangSmith run has a parent but no trace_id; export that field too")
    trace = trace or label(record, "id", "run_id")
    pending = [record]
    for run in pending:
        name = label(run, "id", "run_id")
        pending += ({"parent_run_id": name} | child for child in objects_in(run.get("child_runs")))
        kept = {key: value for key, value in run.items() if value and key != "child_runs"}
        yield Piece(trace, kept | {"id": name, "trace_id": trace})


def _join(records: list[Fields]) -> Transcript:
    runs: dict[str, Fields] = {}
    given = []
    for record in records:
        if _is_feedback(record):
            value = record.get("value") if record.get("score") is None else record["score"]
            given.append(Score(label(record, "key"), value, label(record, "comment")))
        else:
            runs[record["id"]] = runs.get(record["id"], {}) | record
    if not runs:
        return Transcript(id=records[0]["trace_id"], scores=given, is_only_scores=True)
    root = next((run for run in runs.values() if not run.get("parent_run_id")), {})
    metadata = as_object(as_object(literal(root.get("extra"))).get("metadata"))
    own = {k: v for k, v in metadata.items() if not k.lower().startswith(("langsmith_", "ls_"))}
    transcript = read_platform_trace(list(map(_span, runs.values())), own)
    transcript.agent = transcript.agent or label(root, "name")
    transcript.task = label(root, "reference_example_id") or transcript.task
    transcript.fields = root | transcript.fields
    transcript.scores = [*_scores(as_object(literal(root.get("feedback_stats")))), *given]
    if len(runs) == 1 and root.get("child_run_ids"):
        transcript.notes.append(
            "LangSmith traces came without their child runs, so their tool calls are unknown"
        )
    return transcript


def _span(run: Fields) -> Span:
    role, extra = _ROLES.get(label(run, "run_type")), as_object(literal(run.get("extra")))
    given, output = literal(run.get("inputs")), literal(run.get("outputs"))
    if role == "tool":
        given, output = _unwrapped(given, "input"), _unwrapped(output, "output")
    named = as_object(extra.get("metadata")) | as_object(extra.get("invocation_params"))
    model = label(named, "ls_model_name", "model", "model_name")
    usage = _usage(run, output) if role == "model" else None
    attributes = step_attributes(role, given, output, model, usage, number(run.get("total_cost")))
    return Span(
        trace_id=run["trace_id"],
        id=run["id"],
        parent_id=label(run, "parent_run_id"),
        name=label(run, "name"),
        start=stated_moment(run, "start_time"),
        end=moment(run.get("end_time")),
        attributes=attributes | {"tool_call.id": label(extra, "tool_call_id")},
        resource={},
        events=[],
        failed=is_set(run.get("error")) or run.get("status") == "error",
        status_message=label(run, "error"),
    )


def _unwrapped(value: Json, key: str) -> Json:
    """LangSmith puts a value that is no object under a key of its own."""
    if not isinstance(value, dict) or value.keys() != {key}:
        return value
    return value if key == "input" and not isinstance(literal(value[key]), dict) else value[key]


def _usage(run: Fields, output: Json) -> Usage | None:
    paths = "usage_metadata", "usage", "llm_output.token_usage", "kwargs.usage_metadata"
    holders = [output, *messages_in(output)]
    stated = (
        usage_of(used) for each in holders for path in paths for used in values_at(each, path)
    )
    return next(filter(None, stated), None) or usage_from(run, "prompt_tokens", "completion_tokens")


def _scores(stats: Fields) -> Iterator[Score]:
    for name, stat in stats.items():
        words = list(as_object(as_object(stat).get("values")))
        average = number(as_object(stat).get("avg"))
        if average is not None or len(words) == 1:
            yield Score(name, words[0] if average is None else average)


_COLUMNS = """id run_id trace_id dotted_order parent_run_id run_type name start_time end_time inputs
    outputs error status extra feedback_stats reference_example_id prompt_tokens completion_tokens
    total_cost"""
FORMAT = Format("LangSmith", _claims, _read, _join, columns=_COLUMNS)
