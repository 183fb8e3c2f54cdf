"""The spans of one trace as a run. Pure: their order and repeats make no difference."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from typing import NamedTuple

from backtrail.engine.importers import conventions
from backtrail.engine.importers.conventions import Role
from backtrail.engine.importers.failures import stated_error
from backtrail.engine.importers.fields import Fields, as_object, fingerprint, label, literal, parsed
from backtrail.engine.importers.messages import add_message, role_in, unwrapped
from backtrail.engine.importers.payloads import answer_in, asked_last, question_in, result_in
from backtrail.engine.importers.spans import Span
from backtrail.engine.importers.transcript import (
    MAX_CALLS_IN_A_REPLY,
    Call,
    Reply,
    Result,
    Said,
    Transcript,
)
from backtrail.errors import InvalidInput
from backtrail.events import Error, Json, Layer
from backtrail.events.values import as_text, storable

_IGNORE_REFUSALS = suppress(InvalidInput)


class _Work(NamedTuple):
    """A span of an agent, a model or a tool."""

    span: Span
    role: Role
    within: str | None
    """The id of the nearest such span above it."""


def read_trace(spans: Iterable[Span], tools_may_be_untyped: bool = False) -> Transcript:
    """Return the transcript of one trace's spans.

    With `tools_may_be_untyped`, a trace with no tool span takes its calls from its models' replies.
    """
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
        or ("" if service.startswith("unknown_service") else service)
        or next((span.name for span in agents if not span.parent_id), ""),
        version=label(resource | described, *conventions.AGENT_VERSION),
        started_at=min([span.start for span in ordered if span.start], default=None),
        ended_at=max([span.end for span in ordered if span.end], default=None),
        fields=resource | attributes,
    )
    if conversation := label(described, *conventions.CONVERSATION):
        transcript.metadata["conversation_id"] = conversation

    is_untyped = tools_may_be_untyped and not any(work.role == "tool" for work in works)
    _add_turns(transcript, _without_wrappers(works), ordered if is_untyped else [])
    if not transcript.has_input():
        asked = _first_given(map(conventions.input_of, agents))
        question = question_in(asked) or as_text(storable(asked))
        transcript.turns[:0] = [Said("user", question)] if asked else []
    # An error below these was caught, unless they failed too.
    outermost = _outermost(works)
    transcript.output = _stated_output(transcript, [w.span for w in outermost if w.role == "agent"])
    roots = [span for span in ordered if not span.parent_id and conventions.role_of(span) != "tool"]
    deciding = [*(work.span for work in outermost[-1:]), *roots]
    transcript.error = next((_error(span, "flow") for span in deciding if span.failed), None)
    if transcript.error:
        transcript.error = traced_to_a_tool(transcript.error, transcript.tool_failures())
    return transcript


def traced_to_a_tool(error: Error, tool_errors: Iterable[Json]) -> Error:
    """Put a run's error in the tool's layer if a tool raised it, so that it is one failure."""
    raised = (text for text in tool_errors if text and isinstance(text, str))
    is_a_tools = any(text in error.message or error.message in text for text in raised)
    return error.model_copy(update={"layer": "tool"}) if is_a_tools else error


def _outermost(works: list[_Work]) -> list[_Work]:
    """Return the work at the top of a trace, then the last agent inside each mere container.

    A container holds only agents and reports nothing, as the OpenAI Agents SDK's workflow does.
    """
    inside: dict[str | None, list[_Work]] = defaultdict(list)
    for work in works:
        inside[work.within].append(work)
    found = [work for work in inside[None] if work.role != "tool"]
    while found and not (last := found[-1].span).failed and conventions.output_of(last) is None:
        if {work.role for work in inside[last.id]} != {"agent"}:
            break
        found.append(inside[last.id][-1])
    return found


def _stated_output(transcript: Transcript, agents: list[Span]) -> Json:
    """Return the last agent's output if it is structured, or if no reply gives the answer."""
    output = _first_given(map(conventions.output_of, reversed(agents)))
    last = next(reversed(transcript.replies()), Reply())
    is_structured = any("final_result" in span.attributes for span in agents) or (
        "structured_response" in as_object(parsed(output))
    )
    return answer_in(output) if is_structured or last.calls or not last.text else None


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
        for child in children.get(span.id, ()):
            pending.append((child, span.id if roles[span.id] else above))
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


def _add_turns(transcript: Transcript, works: list[_Work], untyped: list[Span]) -> None:
    asked: list[Call] = []
    unplaced: list[tuple[Reply, Call]] = []
    said = _Said()
    calling_reply: Reply | None = None
    traced, busy_until = False, 0.0
    by_name: dict[str, list[Span]] = defaultdict(list)
    for span in untyped:
        by_name[span.name].append(span)
    for span, role, _ in works:
        if role == "model":
            prompt = conventions.prompt_of(span)
            if not said.texts:
                transcript.input = asked_last(prompt) or None
            transcript.turns += said.new_in(prompt, span.start)
            reply, asked = _reply(span)
            transcript.turns.append(reply)
            if untyped:
                _place_untyped(transcript, unplaced, prompt)
                unplaced += ((reply, call) for call in asked)
                _place_named(transcript, unplaced, by_name)
            calling_reply, traced = (None, False) if reply.error else (reply, True)
        elif role == "tool":
            # With no model span to go by, calls that overlap in time are one step.
            apart = not traced and (span.start or 0) >= busy_until
            if calling_reply is None or apart or len(calling_reply.calls) == MAX_CALLS_IN_A_REPLY:
                transcript.turns.append(calling_reply := Reply(at=span.start))
            transcript.ask(calling_reply, _call(span, asked))
            busy_until = max(busy_until, span.end or 0)


def _place_named(
    transcript: Transcript, unplaced: list[tuple[Reply, Call]], by_name: dict[str, list[Span]]
) -> None:
    """Add each call that a later span with its tool's name stands for."""
    for reply, call in unplaced.copy():
        spans = by_name[call.tool]
        if span := next((s for s in spans if (s.end or 0) >= (reply.at or 0)), None):
            spans.remove(span)
            unplaced.remove((reply, call))
            transcript.ask(reply, _call(span, [call]))


def _place_untyped(
    transcript: Transcript, unplaced: list[tuple[Reply, Call]], prompt: list[Fields]
) -> None:
    """Add each call whose result is in this prompt. Others may be a structured answer."""
    if unplaced:
        results = {call.id: call.result for call in _conversation(prompt).calls() if call.id}
        for reply, call in unplaced:
            if result := results.get(call.id):
                transcript.ask(reply, replace(call, result=result))
        unplaced.clear()


def _conversation(messages: list[Fields], reply: Reply | None = None) -> Transcript:
    conversation = Transcript()
    for message in messages:
        with _IGNORE_REFUSALS:  # the spans say which calls were made
            add_message(conversation, message, reply)
    return conversation


class _Said:
    """What the user and the system have said in a trace's prompts so far."""

    def __init__(self) -> None:
        self.texts: set[tuple[str, str]] = set()
        self._prompt: list[Fields] = []

    def new_in(self, prompt: list[Fields], at: float | None) -> list[Said]:
        # A prompt mostly repeats the one before it, and comparing is quicker than reading.
        pairs, self._prompt = zip(prompt, chain(self._prompt, repeat(None)), strict=False), prompt
        new = [m for m, old in pairs if m != old and role_in(unwrapped(m)) in ("user", "system")]
        if not new:
            return []
        turns = (turn for turn in _conversation(new).turns if isinstance(turn, Said))
        said = [Said(t.role, t.text, at) for t in turns if (t.role, t.text) not in self.texts]
        self.texts.update((turn.role, turn.text) for turn in said)
        return said


def _reply(span: Span) -> tuple[Reply, list[Call]]:
    """Return a model's reply with no calls yet, and the calls that it asked for."""
    _conversation(conventions.completion_of(span), reply := Reply())
    asked, reply.calls, attributes = reply.calls, [], span.attributes
    reply.model = label(attributes, *conventions.MODEL)
    reply.usage, reply.cost = conventions.usage_in(attributes), conventions.cost_in(attributes)
    reply.error = _error(span, "thought") if span.failed else None
    reply.at, reply.seconds = span.end or span.start, _seconds(span)
    return reply, asked


def _call(span: Span, asked: list[Call]) -> Call:
    output, call_id, is_error = result_in(conventions.output_of(span))
    tool, error_type = conventions.tool_name(span) or "unknown", ""
    call_id = label(span.attributes, *conventions.CALL_ID) or call_id
    if span.failed:
        error_type, message = conventions.failure_of(span)
        # What the model was shown says more than a status such as "tool failed".
        output = message if error_type and message else output or message or error_type
    return Call(
        id=call_id,
        tool=tool,
        args=_arguments(span, [call for call in asked if call.tool == tool], call_id),
        at=span.start,
        result=Result(output, span.failed or is_error, error_type, span.end, _seconds(span)),
    )


def _arguments(span: Span, asked: list[Call], call_id: str) -> Json:
    """Some tracers keep only the value of a lone argument. The model's call has its name too."""
    given = literal(conventions.input_of(span))
    if isinstance(given, dict) and given.keys() != {"args", "kwargs"}:
        return given
    if isinstance(given, dict) and not given["args"]:
        return given["kwargs"]
    same = [call for call in asked if call_id and call.id == call_id]
    same = same or [call for call in asked if given in map(str, as_object(call.args).values())]
    return (same or asked)[0].args if same or len(asked) == 1 else given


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
