"""Passing trace context on. Spans are made from the log later, with the ids derived here."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from backtrail.projections.run.state import RunState

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.sampling import Sampler
    from opentelemetry.trace import SpanContext

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


class Place(NamedTuple):
    """The run and the attempt that the current code works for."""

    run: RunState
    call_id: str = ""
    attempt: int = 0


place: ContextVar[Place | None] = ContextVar("backtrail_place", default=None)


def exports(signal: Literal["TRACES", "METRICS"]) -> bool:
    """Whether the standard variables ask for this signal over OTLP."""
    setting = os.environ.get
    chosen = setting(f"OTEL_{signal}_EXPORTER")
    endpoint = setting(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
    if not (chosen or endpoint or setting("OTEL_EXPORTER_OTLP_ENDPOINT")):
        return False
    disabled = setting("OTEL_SDK_DISABLED", "").lower() == "true"
    return not disabled and "otlp" in (chosen or "otlp")


def current_traceparent() -> str:
    """Return the caller's span, or else the one in TRACEPARENT, or else empty text."""
    if "opentelemetry.trace" in sys.modules:  # otherwise there can be no span
        from opentelemetry.trace import get_current_span

        if (span := get_current_span().get_span_context()).is_valid:
            return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    inherited = os.environ.get("TRACEPARENT", "")
    return inherited if _TRACEPARENT.fullmatch(inherited) else ""


def trace_id(run: RunState) -> str:
    """Return the id of the run's trace, which is its caller's if it has one."""
    caller = _TRACEPARENT.fullmatch(run.traceparent)
    return caller[1] if caller else _derive(run, "trace")[:32]


def span_id(run: RunState, part: str = "", number: int = 0) -> str:
    """Return the id of the run's span, or of a part's, such as a call's attempt."""
    return _derive(run, f"{number} {part}")[:16]


def call_traceparent(run: RunState, call_id: str, attempt: int = 1) -> str:
    """Names an attempt's span, as the parent of a request or of a sub-agent's run."""
    caller = _TRACEPARENT.fullmatch(run.traceparent)
    sampled = is_sampled(run) if exports("TRACES") else not caller or int(caller[3], 16) & 1
    return f"00-{trace_id(run)}-{span_id(run, call_id, attempt)}-{sampled:02x}"


def caller_span(run: RunState) -> "SpanContext | None":
    """Return the span that started the run, if there is one."""
    return _span_context(run.traceparent)


def is_sampled(run: RunState) -> bool:
    """Ask OTEL_TRACES_SAMPLER, which gives the same answer in every process."""
    settings = map(os.environ.get, ("OTEL_TRACES_SAMPLER", "OTEL_TRACES_SAMPLER_ARG"))
    return _is_sampled(_sampler(*settings), trace_id(run), run.traceparent)


@contextmanager
def call_context(run: RunState, call_id: str = "", attempt: int = 0) -> Iterator[str]:
    """Log records and spans made inside belong to this attempt or, with no call, to the run.

    It gives the `traceparent` for outgoing requests, which is empty unless traces are exported.
    """
    outer = place.set(Place(run, call_id, attempt))
    try:
        if exports("TRACES"):
            from opentelemetry.trace import NonRecordingSpan, use_span

            traceparent = call_traceparent(run, call_id, attempt)
            span = _span_context(traceparent)
            assert span
            with use_span(NonRecordingSpan(span)):
                yield traceparent
        else:
            yield ""
    finally:
        place.reset(outer)


def _derive(run: RunState, what: str) -> str:
    return hashlib.sha256(repr((run.id, float(run.started_at), what)).encode()).hexdigest()


def _span_context(traceparent: str) -> "SpanContext | None":
    from opentelemetry.trace import SpanContext, TraceFlags

    if not (parts := _TRACEPARENT.fullmatch(traceparent)):
        return None
    trace, span, flags = (int(part, 16) for part in parts.groups())
    return SpanContext(trace, span, is_remote=True, trace_flags=TraceFlags(flags))


@lru_cache(maxsize=4096)
def _is_sampled(sampler: "Sampler", trace: str, traceparent: str) -> bool:
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace.sampling import Decision
    from opentelemetry.trace import NonRecordingSpan, set_span_in_context

    context = Context()
    if caller := _span_context(traceparent):
        context = set_span_in_context(NonRecordingSpan(caller), context)
    return sampler.should_sample(context, int(trace, 16), "").decision is Decision.RECORD_AND_SAMPLE


@cache
def _sampler(*_settings: str | None) -> "Sampler":
    from opentelemetry.sdk.trace import TracerProvider

    return TracerProvider(shutdown_on_exit=False).sampler
