"""Phoenix's spans, from its client or as a data frame. They follow OpenInference."""

from collections.abc import Iterator

from backtrail.engine.importers.fields import Fields, as_object, label, literal, stated_moment
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.formats.opentelemetry import as_piece, join_spans
from backtrail.engine.importers.spans import read_span
from backtrail.events import Json

_COLUMN = "attributes."
_MESSAGE_LISTS = "llm.input_messages", "llm.output_messages"


def _claims(record: Fields, origin: Origin) -> bool:
    if "columns" in record and "data" in record:
        return isinstance(record["columns"], list) and "context.trace_id" in record["columns"]
    return "context.trace_id" in record or ("span_kind" in record and "context" in record)


def _read(record: Fields, origin: Origin) -> Iterator[Piece]:
    for row in _rows(record):
        stated_moment(row, "start_time")  # a spreadsheet may have rewritten it
        attributes = as_object(literal(row.get("attributes"))) | {
            name.removeprefix(_COLUMN): value
            for name, value in row.items()
            if name.startswith(_COLUMN) and value is not None and value == value  # NaN is empty
        }
        cells = {"context": literal(row.get("context")), "events": literal(row.get("events"))}
        span = read_span({**row, **cells, "attributes": attributes}, {})
        span.attributes.setdefault("openinference.span.kind", label(row, "span_kind"))
        for name in _MESSAGE_LISTS:
            if isinstance(listed := literal(span.attributes.pop(name, None)), list):
                span.attributes.update(_dotted(name, listed))
        yield as_piece(span)


def _rows(record: Fields) -> Iterator[Fields]:
    """One row, or a whole frame as pandas writes it by default or with `orient="split"`."""
    if isinstance(ids := record.get("context.trace_id"), dict):
        for key in ids:
            cells = {name: as_object(column).get(key) for name, column in record.items()}
            yield {"context.span_id": key} | cells
    elif "columns" in record and isinstance(record.get("data"), list):
        for cells in filter(lambda cells: isinstance(cells, list), record["data"]):
            yield dict(zip(map(str, record["columns"]), cells, strict=False))
    else:
        yield record


def _dotted(name: str, value: Json) -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _dotted(f"{name}.{key}", item)
    elif value is not None:
        yield name, value


_COLUMNS = """context.trace_id context.span_id name span_kind parent_id start_time end_time
    status_code status_message events attributes"""
FORMAT = Format("Phoenix", _claims, _read, join_spans, columns=_COLUMNS)
