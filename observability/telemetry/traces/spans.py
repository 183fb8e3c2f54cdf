"""Which spans a run's events make. The same events always give the same ids and times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from backtrail.engine.runtime import trace_context
from backtrail.events import (
    Action,
    Claimed,
    Decision,
    Error,
    LateResult,
    Observation,
    RunEnded,
    Thought,
    Verdict,
)
from backtrail.observability.telemetry import exporters
from backtrail.observability.telemetry.changes import CONTENT_CHARS, Change, failed_verdict
from backtrail.observability.telemetry.traces import conventions
from backtrail.observability.telemetry.traces.content import Content
from backtrail.observability.telemetry.traces.conventions import Attributes
from backtrail.projections.run.state import RunState

_NAME_CHARS = 200
_LARGEST = 2**63 - 1


@dataclass
class _Draft:
    name: str
    id: str
    start: float
    end: float
    attributes: Attributes = field(default_factory=dict)
    error: Error | None = None
    kind: SpanKind = SpanKind.INTERNAL


class Spans:
    """Makes the spans of a run from its changes."""

    def __init__(self) -> None:
        self._resource, self._content = exporters.resource(), Content()

    def of(self, changes: Sequence[Change]) -> list[ReadableSpan]:
        """Return the spans that end with these changes of one run."""
        run = changes[-1].after
        if not trace_context.is_sampled(run):
            return []
        own = (change for change in changes if not change.is_inherited)
        root = _context(int(trace_context.trace_id(run), 16), trace_context.span_id(run))
        return [self._finish(run, root, draft) for each in own for draft in self._drafts(each, run)]

    def _drafts(self, change: Change, latest: RunState) -> Iterator[_Draft]:
        event, before = change.event, change.before
        if isinstance(event, Claimed | RunEnded) and before.worker is None:
            yield from _wait(change)
        match event:
            case Thought():
                yield self._reply(change, event, latest)
            case Observation() if event.final or not before.calls[event.call_id].action.child:
                yield self._attempt(change, event)
            case Claimed() if before.worker:
                yield _instant(change, "takeover", {"backtrail.crashes": change.after.crashes})
            case Verdict():
                error = None if event.passed else _as_error(event)
                yield _instant(change, "verdict", conventions.of_verdict(event), error)
            case Decision():
                attributes = {
                    "backtrail.call_id": getattr(event, "call_id", None),
                    "backtrail.by": self._content.text(event.by or None),
                    "backtrail.reason": self._content.text(event.reason or None),
                }
                yield _instant(change, event.type, attributes)
            case LateResult():
                attributes = {"backtrail.call_id": event.call_id}
                yield _instant(change, "late_result", attributes, event.error)
            case RunEnded():
                yield self._root(latest, event)

    def _root(self, run: RunState, end: RunEnded) -> _Draft:
        verdict = failed_verdict(run)
        error = run.error or (verdict and _as_error(verdict))
        unexplained = Error(layer="flow", kind="unknown", message="")
        return _Draft(
            f"{conventions.INVOKE_AGENT} {run.agent}",
            trace_context.span_id(run),
            run.started_at,
            end.at,
            conventions.of_run(run) | self._content.of_run(run),
            (error or unexplained) if run.outcome == "failed" else None,
        )

    def _reply(self, change: Change, reply: Thought, latest: RunState) -> _Draft:
        actions = list(latest.step(reply.step).actions) if reply.step else []
        return _Draft(
            f"{conventions.CHAT} {conventions.model_name(reply)}".strip(),
            _event_id(change),
            reply.at - (reply.seconds or 0),
            reply.at,
            conventions.of_reply(reply) | self._content.of_reply(change.before, reply, actions),
            reply.error,
            SpanKind.CLIENT,
        )

    def _attempt(self, change: Change, seen: Observation) -> _Draft:
        """Draft an attempt's span. A sub-agent's call gets just one, and a settlement its own."""
        run, call = change.before, change.before.calls[seen.call_id]
        action = call.action
        attributes = conventions.of_attempt(action, seen) | self._content.of_attempt(action, seen)
        earlier = () if action.child else call.observed
        if any(other.attempt == seen.attempt for other in earlier):
            return _instant(change, f"settle {seen.tool}", attributes, seen.error)
        if seen.seconds is None:  # nobody timed it, as after a crash
            start = max([_allowed_at(run, action), *(other.at for other in earlier)])
        else:
            start = seen.at - seen.seconds
        return _Draft(
            f"{conventions.EXECUTE_TOOL} {seen.tool}",
            trace_context.span_id(run, seen.call_id, 1 if action.child else seen.attempt),
            start,
            seen.at,
            conventions.AS_EXECUTION | attributes,
            seen.error,
        )

    def _finish(self, run: RunState, root: SpanContext, draft: _Draft) -> ReadableSpan:
        context = _context(root.trace_id, draft.id)
        attributes, status = conventions.of_every_span(run) | draft.attributes, Status()
        if error := draft.error:
            attributes |= conventions.of_error(error)
            # A message often quotes arguments or results, so it counts as content.
            description = self._content.text(error.message) or error.type or error.kind
            status = Status(StatusCode.ERROR, description)
        return ReadableSpan(
            draft.name[:_NAME_CHARS],
            context,
            trace_context.caller_span(run) if context.span_id == root.span_id else root,
            self._resource,
            {name: _fit_for_otlp(value) for name, value in attributes.items() if value is not None},
            kind=draft.kind,
            status=status,
            start_time=_nanoseconds(min(draft.start, draft.end)),
            end_time=_nanoseconds(draft.end),
            instrumentation_scope=exporters.SCOPE,
        )


def _wait(change: Change) -> Iterator[_Draft]:
    if (since := change.suspended) and since.waits:
        reasons = ", ".join(sorted({wait.reason for wait in since.waits}))
        span_id = trace_context.span_id(change.before, "#wait", change.after.events)
        yield _Draft(f"wait {reasons}", span_id, since.at, change.event.at)


def _instant(
    change: Change, name: str, attributes: Attributes, error: Error | None = None
) -> _Draft:
    return _Draft(name, _event_id(change), change.event.at, change.event.at, attributes, error)


def _event_id(change: Change) -> str:
    return trace_context.span_id(change.after, "#event", change.after.events)


def _allowed_at(run: RunState, action: Action) -> float:
    return max([action.at, *(each.at for each in run.decisions if each.call_id == action.call_id)])


def _as_error(verdict: Verdict) -> Error:
    return Error(layer="flow", kind="check_failed", type=verdict.name, message=verdict.reason)


def _context(trace_id: int, span_id: str) -> SpanContext:
    return SpanContext(trace_id, int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))


def _fit_for_otlp(value: Any) -> Any:
    """Fit a value to OTLP's limits, or it would fail its whole batch again and again."""
    if isinstance(value, str):
        return value[:CONTENT_CHARS]
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST else value


def _nanoseconds(seconds: float) -> int:
    return min(max(round(seconds * 1e6) * 1000, 0), _LARGEST)
