"""What the tracing platforms share: typed steps with an input and an output, under one root."""

from backtrail.engine.importers import conventions
from backtrail.engine.importers.conventions import Role
from backtrail.engine.importers.fields import Fields, label, small_values
from backtrail.engine.importers.payloads import answer_in, question_in
from backtrail.engine.importers.spans import Span
from backtrail.engine.importers.traces import read_trace
from backtrail.engine.importers.transcript import Transcript
from backtrail.events import Json, Usage

_KINDS = {"agent": "AGENT", "model": "LLM", "tool": "TOOL", None: "UNKNOWN"}


def step_attributes(
    role: Role | None,
    given: Json,
    output: Json,
    model: str = "",
    usage: Usage | None = None,
    cost: float | None = None,
) -> Fields:
    """Return the attributes of a span that says this under OpenInference."""
    attributes: Fields = {
        "openinference.span.kind": _KINDS[role],
        "input.value": given,
        "output.value": output,
    }
    if role == "model":
        attributes |= {"llm.model_name": model, "llm.cost.total": cost}
    if role == "model" and usage:
        attributes["llm.token_count.prompt"] = usage.input_tokens
        attributes["llm.token_count.completion"] = usage.output_tokens
        attributes["llm.token_count.prompt_details.cache_read"] = usage.cached_tokens
    return attributes


def read_platform_trace(spans: list[Span], metadata: Fields) -> Transcript:
    """Return a trace's transcript. Its root says best what was asked and answered."""
    transcript = read_trace(spans, tools_may_be_untyped=True)
    roots = [span for span in spans if not span.parent_id]
    if len(roots) == 1 and conventions.role_of(roots[0]) in ("agent", None):
        transcript.input = question_in(conventions.input_of(roots[0])) or transcript.input
        if (answer := answer_in(conventions.output_of(roots[0]))) is not None:
            transcript.output = answer
    transcript.agent = label(metadata, "agent", "agent_name") or transcript.agent
    transcript.task, transcript.tenant = label(metadata, "task_id"), label(metadata, "tenant")
    transcript.metadata |= small_values(metadata)
    transcript.fields = transcript.fields | {"metadata": metadata}
    return transcript
