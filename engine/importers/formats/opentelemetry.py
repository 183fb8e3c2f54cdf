"""Spans in OTLP JSON, Jaeger JSON and the dumps of tracing SDKs."""

from collections.abc import Iterator
from typing import Any

from backtrail.engine.importers.conventions import role_of
from backtrail.engine.importers.fields import Fields
from backtrail.engine.importers.formats.format import Format, NoRun, Origin, Piece
from backtrail.engine.importers.spans import Span, find_spans, is_span, read_span
from backtrail.engine.importers.traces import read_trace
from backtrail.engine.importers.transcript import Transcript


def as_piece(span: Span) -> Piece:
    """Return the span as a piece of its trace."""
    return Piece(span.trace_id, tuple(span), (span.id, span.end))  # a plain tuple pickles faster


def join_spans(pieces: list[tuple[Any, ...]]) -> Transcript:
    """Return the transcript of a trace, which must hold some work of an agent."""
    spans = list(map(Span._make, pieces))
    if not any(map(role_of, spans)):
        raise NoRun(
            "traces hold no span of an agent, a model or a tool under the GenAI or OpenInference "
            "conventions, and were left out"
        )
    return read_trace(spans)


def _read(record: Fields, origin: Origin) -> Iterator[Piece]:
    for found in find_spans(record) or ():
        yield as_piece(read_span(*found))


def _claims(record: Fields, origin: Origin) -> bool:
    return is_span(record) or find_spans(record) is not None


FORMAT = Format("OpenTelemetry", _claims, _read, join_spans)
