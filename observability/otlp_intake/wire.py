"""OTLP/HTTP requests and replies, in protobuf and in JSON."""

from typing import NamedTuple

from google.protobuf.json_format import MessageToDict, MessageToJson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from pydantic_core import from_json

from backtrail.engine.importers.fields import Fields, number
from backtrail.engine.importers.span_buffer import Arrival
from backtrail.engine.importers.spans import Span, find_spans, read_span
from backtrail.errors import InvalidInput
from backtrail.events.values import map_text, storable
from backtrail.tools.secrets.masking import mask

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_REMOTE_PARENT = 0x300
_OWN_ATTRIBUTES = "backtrail.run"


class _Export(NamedTuple):
    arrivals: list[Arrival]
    refusals: list[str]

    def reply(self, media_type: str) -> bytes:
        reply = ExportTraceServiceResponse()
        if self.refusals:
            reply.partial_success.rejected_spans = len(self.refusals)
            reply.partial_success.error_message = self.refusals[0]
        return (
            reply.SerializeToString() if media_type == PROTOBUF else MessageToJson(reply).encode()
        )


def read_export(body: bytes, media_type: str) -> _Export:
    """Parse a request's spans and mask their secrets. A bad span is refused, and the rest kept."""
    export = _Export([], [])
    for raw, resource in _raw_spans(body, media_type):
        try:
            span = Span(*map_text(storable(read_span(raw, resource)), mask))
            if not (span.start and span.end):
                raise InvalidInput(f"the span {span.id} has no start time or no end time")
        except InvalidInput as error:
            export.refusals.append(str(error))
            continue
        # Backtrail's own runs are in the log already, and may be exported to the same address.
        if not any(name.startswith(_OWN_ATTRIBUTES) for name in span.attributes):
            is_remote = int(number(raw.get("flags")) or 0) & _REMOTE_PARENT == _REMOTE_PARENT
            export.arrivals.append(Arrival(span, is_remote or not span.parent_id))
    return export


def _raw_spans(body: bytes, media_type: str) -> list[tuple[Fields, Fields]]:
    try:
        if media_type == PROTOBUF:
            request = MessageToDict(ExportTraceServiceRequest.FromString(body))
        else:
            request = from_json(body)
    except (DecodeError, ValueError) as error:
        raise InvalidInput(f"The body is no OTLP trace request in {media_type}: {error}") from None
    found = find_spans(request) if isinstance(request, dict) else None
    if found is None and request != {}:
        raise InvalidInput("Expected an OTLP trace request, which is an object with resourceSpans.")
    return found or []
