"""Spans out of OTLP JSON, Jaeger JSON and the dumps of tracing SDKs."""

import re
from base64 import b64decode
from typing import NamedTuple

from backtrail.engine.importers.fields import (
    Fields,
    as_object,
    first,
    label,
    moment,
    number,
    objects_in,
)
from backtrail.errors import InvalidInput
from backtrail.events import Json

_RESOURCE_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_LIST_KEYS = frozenset({*_RESOURCE_KEYS, *_SCOPE_KEYS, "spans"})
_SPAN_ID_KEYS = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE_ID_KEYS = ("traceId", "trace_id", "traceID", "context.trace_id")
_PARENT_KEYS = ("parentSpanId", "parent_span_id", "parentSpanID", "parent_id", "parentId")
_START_KEYS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_END_KEYS = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_ERROR_CODES = {"2", "error", "status_code_error", "statuscode.error"}
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_ENVELOPE_DEPTH = 3


class Span(NamedTuple):
    """One span, in the same form whatever its source."""

    trace_id: str
    id: str
    parent_id: str
    name: str
    start: float | None
    end: float | None
    attributes: Fields
    resource: Fields
    events: list[tuple[str, Fields]]
    failed: bool
    status_message: str


def find_spans(record: Fields, depth: int = 0) -> list[tuple[Fields, Fields]] | None:
    """Return each raw span with its resource's attributes, or None if the record has no spans."""
    if "messages" in record:
        return None
    if depth == 0 and is_span(record):  # one inside another record only says where that belongs
        return [(record, _resource(record))]
    if not _LIST_KEYS.isdisjoint(record) and (listed := _listed_spans(record, depth)) is not None:
        return listed
    if depth < _ENVELOPE_DEPTH:
        for inner in record.values():
            if type(inner) is dict and (found := find_spans(inner, depth + 1)):
                return found
    return None


def _listed_spans(record: Fields, depth: int) -> list[tuple[Fields, Fields]] | None:
    if isinstance(resources := first(record, *_RESOURCE_KEYS), list):
        return [found for one in objects_in(resources) for found in find_spans(one, depth) or ()]
    if isinstance(scopes := first(record, *_SCOPE_KEYS), list):
        resource = _resource(record)
        return [
            (s, resource) for scope in objects_in(scopes) for s in objects_in(scope.get("spans"))
        ]
    if any(map(is_span, spans := objects_in(record.get("spans")))):
        processes = as_object(record.get("processes")).items()
        shared = {name: _resource({"process": process}) for name, process in processes}
        return [(s, shared.get(label(s, "processID")) or _resource(s)) for s in spans]
    return None


def describes_spans(record: Fields) -> bool:
    """Tell whether the record is a trace or a batch, even before its spans are read."""
    return "traceID" in record or "resource" in record or bool(find_spans(record))


def read_span(raw: Fields, resource: Fields) -> Span:
    """Return the `Span` for a raw span in any supported format."""
    ids = raw | context if (context := as_object(raw.get("context"))) else raw
    trace_id, span_id = _id(first(ids, *_TRACE_ID_KEYS), 32), _id(first(ids, *_SPAN_ID_KEYS), 16)
    if not trace_id or not span_id:
        raise InvalidInput("a span has no trace id or no span id")
    if not (parent_id := first(raw, *_PARENT_KEYS)):
        parent = as_object(raw.get("parent")) or next(iter(objects_in(raw.get("references"))), {})
        parent_id = first(parent, *_SPAN_ID_KEYS)
    attributes = _attributes(first(raw, "attributes", "tags"))
    start, end = moment(first(raw, *_START_KEYS)), moment(first(raw, *_END_KEYS))
    if start and not end and (microseconds := number(raw.get("duration"))) is not None:
        end = moment(start + microseconds / 1e6)
    status = as_object(raw.get("status"))
    code = (
        label(status, "code", "status_code")
        or label(raw, "status_code", "status")
        or label(attributes, "otel.status_code")
    )
    return Span(
        trace_id=trace_id,
        id=span_id,
        parent_id=_id(parent_id, 16),
        name=label(raw, "name", "operationName"),
        start=start,
        end=end,
        attributes=attributes,
        resource=resource,
        events=[_event(event) for event in objects_in(first(raw, "events", "logs"))],
        failed=code.lower() in _ERROR_CODES or attributes.get("error") in (True, "true"),
        status_message=label(status, "message", "description")
        or label(raw, "status_message")
        or label(attributes, "otel.status_description"),
    )


def is_span(record: Fields) -> bool:
    """Tell whether the record is itself a span, and not a batch of them."""
    if "name" not in record and "operationName" not in record:
        return False
    has_id = not record.keys().isdisjoint(_SPAN_ID_KEYS)
    return has_id or "span_id" in as_object(record.get("context"))


def _id(value: Json, digits: int) -> str:
    """Lower-case hex, whether it was written so, as a number or in protobuf's base64."""
    if type(value) is int:
        text = f"{value:0{digits}x}"
    elif isinstance(value, str):
        text = (
            b64decode(value).hex() if value[-1:] == "=" and _BASE64_ID.fullmatch(value) else value
        )
    else:
        return ""
    return text.lower().removeprefix("0x") if text.strip("0x") else ""


def _resource(holder: Fields) -> Fields:
    if jaeger := as_object(holder.get("process")):
        return _attributes(jaeger.get("tags")) | {"service.name": jaeger.get("serviceName")}
    return _attributes(as_object(holder.get("resource")).get("attributes"))


def _event(event: Fields) -> tuple[str, Fields]:
    attributes = _attributes(first(event, "attributes", "fields"))
    return label(event, "name") or label(attributes, "event"), attributes


def _attributes(value: Json) -> Fields:
    if isinstance(value, dict):
        return _flattened(value)
    attributes = {}
    for pair in objects_in(value):
        key, plain = pair.get("key"), pair.get("value")
        if isinstance(plain, dict):
            plain = plain["stringValue"] if "stringValue" in plain else _plain(plain)
        attributes[key if type(key) is str else label(pair, "key")] = plain
    return attributes


def _flattened(nested: Fields, prefix: str = "") -> Fields:
    """Some backends nest the dotted names. The objects stay too, as they may be values."""
    flat = {prefix + key: value for key, value in nested.items()} if prefix else nested.copy()
    if dict in map(type, nested.values()) and prefix.count(".") < _ENVELOPE_DEPTH:
        for key, value in nested.items():
            if isinstance(value, dict):
                flat |= _flattened(value, f"{prefix}{key}.")
    return flat


def _plain(value: Json) -> Json:
    """An OTLP `AnyValue` without its wrapping."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    if kind.startswith("array"):
        return [_plain(item) for item in objects_in(as_object(inner).get("values"))]
    if kind.startswith("kvlist"):
        return _attributes(objects_in(as_object(inner).get("values")))
    if kind.startswith("int") and (whole := number(inner)) is not None:
        return int(whole)
    return inner
