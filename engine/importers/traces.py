"""The spans of one trace as a run. Pure: their order and repeats make no difference."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from backtrail.engine.importers import conventions
from backtrail.engine.importers.conventions import Role
from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import Fields, fingerprint, label, parsed
from backtrail.engine.importers.messages import add_message
from backtrail.engine.importers.spans import Span
from backtrail.engine.importers.transcript import (
    MAX_CALLS_IN_A_REPLY,
    Call,
    Reply,
    Result,
    Said,
    Transcript,
)
from backtrail.events import Error, Json, Layer
from backtrail.events.values import as_text, storable


class _Work(NamedTuple):
    """A span of an agent, a model or a tool."""

    span: Span
    role: Role
    within: str | None
    """The id of the nearest such span above it."""


def read_trace(spans: Iterable[Span]) -> Transcript:
    """Return the transcript of one trace's spans."""
    by_id = {span.id: span for span in sorted(spans, key=lambda span: span.end or 0)}
    ordered = sorted(by_id.values(), key=lambda span: (span.start or 0, -(span.end or 0), span.id))
    works = _find_work(ordered, by_id)
    agents = [work.span for work in works if work.role == "agent"]
    attributes = _merged(ordered)
    described = attributes | _merged([work.span for work in works])
    resource = (works[0].span if works else ordered[0]).resource
    service = label(resource, "service.name")
    transcript = Transcript(
        id=ordered[0].trace_id,
        digest=fingerprint(sorted(by_id)),
        agent=label(described, *conventions.AGENT_NAME)
        or ("" if service.startswith("unknown_service") else service),
        version=label(resource | described, *conventions.AGENT_VERSION),
        started_at=min((span.start for span in ordered if span.start), default=None),
        ended_at=max((span.end for span in ordered if span.end), default=None),
        fields=resource | attributes,
    )
    if conversation := label(described, *conventions.CONVERSATION):
        transcript.metadata["conversation_id"] = conversation
    if not works:
        transcript.notes.append("traces hold no span of an agent, a model or a tool")
        return transcript

    _add_turns(transcript, _without_wrappers(works))
    if not transcript.has_input():
        asked = _first_given(map(conventions.input_of, agents))
        transcript.turns[:0] = [Said("user", as_text(storable(asked)))] if asked else []
    if not any(reply.text and not reply.calls for reply in transcript.replies()):
        transcript.output = _first_given(map(conventions.output_of, agents))
    # An error below these was caught, unless they failed too.
    outermost = [work for work in works if work.within is None and work.role != "tool"]
    roots = [span for span in ordered if not span.parent_id and conventions.role_of(span) != "tool"]
    deciding = [*(work.span for work in outermost[-1:]), *roots]
    transcript.error = next((_error(span, "flow") for span in deciding if span.failed), None)
    return transcript


def _find_work(ordered: list[Span], by_id: dict[str, Span]) -> list[_Work]:
    children: dict[str, list[Span]] = defaultdict(list)
    for span in ordered:
        children[span.parent_id].append(span)
    roles = {span.id: conventions.role_of(span) for span in ordered}
    within: dict[str, str | None] = {}
    pending: list[tuple[Span, str | None]]
    pending = [(span, None) for span in ordered if span.parent_id not in by_id]
    while pending:
        span, above = pending.pop()
        within[span.id] = above
        pending += [(child, span.id if roles[span.id] else above) for child in children[span.id]]
    return [_Work(span, role, within.get(span.id)) for span in ordered if (role := roles[span.id])]


def _without_wrappers(works: list[_Work]) -> list[_Work]:
    """A framework and a client may each trace one request. The innermost span stands for it."""
    models = {work.span.id: work for work in works if work.role == "model"}
    wrapped = Counter(work.within for work in models.values() if work.within in models)
    if not wrapped:
        return works
    kept = []
    for work in works:
        if work.span.id in wrapped:
            continue
        attributes, above = work.span.attributes, work.within
        while work.role == "model" and above and wrapped[above] == 1:
            attributes, above = models[above].span.attributes | attributes, models[above].within
        kept.append(work._replace(span=work.span._replace(attributes=attributes)))
    return kept


def _add_turns(transcript: Transcript, works: list[_Work]) -> None:
    seen: set[tuple[str, str]] = set()
    calling_reply: Reply | None = None
    traced, busy_until = False, 0.0
    for span, role, _ in works:
        if role == "model":
            transcript.turns += _newly_said(span, seen)
            transcript.turns.append(reply := _reply(span))
            calling_reply, traced = (None, False) if reply.error else (reply, True)
        elif role == "tool":
            # With no model span to go by, calls that overlap in time are one step.
            apart = not traced and (span.start or 0) >= busy_until
            if calling_reply is None or apart or len(calling_reply.calls) == MAX_CALLS_IN_A_REPLY:
                transcript.turns.append(calling_reply := Reply(at=span.start))
            transcript.ask(calling_reply, _call(span))
            busy_until = max(busy_until, span.end or 0)


def _newly_said(span: Span, seen: set[tuple[str, str]]) -> list[Said]:
    prompt = Transcript()
    for message in conventions.prompt_of(span):
        add_message(prompt, message)
    said = [t for t in prompt.turns if isinstance(t, Said) and (t.role, t.text) not in seen]
    seen.update((turn.role, turn.text) for turn in said)
    return [replace(turn, at=span.start) for turn in said]


def _reply(span: Span) -> Reply:
    written = Reply()
    for message in conventions.completion_of(span):
        add_message(Transcript(), message, written)
    return Reply(
        text=written.text,
        thinking=written.thinking,
        model=label(span.attributes, *conventions.MODEL),
        usage=conventions.usage_in(span.attributes),
        cost=conventions.cost_in(span.attributes),
        error=_error(span, "thought") if span.failed else None,
        at=span.end or span.start,
        seconds=_seconds(span),
    )


def _call(span: Span) -> Call:
    output, error_type = conventions.output_of(span), ""
    if span.failed:
        error_type, message = conventions.failure_of(span)
        # What the model was shown says more than a status such as "tool failed".
        output = message if error_type and message else output or message or error_type
    return Call(
        id=label(span.attributes, *conventions.CALL_ID),
        tool=conventions.tool_name(span) or "unknown",
        args=parsed(conventions.input_of(span)),
        at=span.start,
        result=Result(output, span.failed, error_type, span.end, _seconds(span)),
    )


def _error(span: Span, layer: Layer) -> Error:
    error_type, message = conventions.failure_of(span)
    return stated_error(message or error_type or f"{span.name} failed", layer, error_type)


def _seconds(span: Span) -> float | None:
    return round(max(span.end - span.start, 0), 6) if span.start and span.end else None


def _merged(spans: list[Span]) -> Fields:
    """All their attributes. The earlier span's value stands."""
    merged: Fields = {}
    for span in reversed(spans):
        merged |= span.attributes
    return merged


def _first_given(values: Iterable[Json]) -> Json:
    return next(filter(None, values), None)
