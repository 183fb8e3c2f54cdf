"""Helpers for the feed's messages: fitting them to the size limit, and reading headers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import BaseModel
from pydantic_core import to_json

from backtrail.events import Json

TENANT_HEADER = "Backtrail-Tenant"


def fitted(message: dict[str, Json], field: str, most_bytes: int) -> bytes:
    """Empty the largest values of the record in `field` until the message fits, and name them.

    Each keeps its type, so the message still matches its schema.
    """
    if len(body := to_json(message)) <= most_bytes:
        return body
    record: BaseModel = message[field]
    plain, omitted = record.model_dump(), []
    leaves = sorted(_leaves(record, plain, ""), key=lambda leaf: -len(to_json(leaf[1][leaf[2]])))
    for path, holder, name in leaves:
        holder[name] = type(holder[name])()
        omitted.append(path)
        body = to_json(message | {field: plain, "omitted": ",".join(omitted)})
        if len(body) <= most_bytes:
            break
    return body


def _leaves(
    record: BaseModel, plain: dict[str, Json], prefix: str
) -> Iterator[tuple[str, dict[str, Json], str]]:
    for name, value in record:
        if name not in plain:  # some fields are left out unless they are set
            continue
        if isinstance(value, BaseModel):
            yield from _leaves(value, plain[name], f"{prefix}{name}.")
        elif isinstance(value, str | list | tuple | dict):
            yield prefix + name, plain, name


def lowered(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Return the headers with their names in lower case."""
    return {name.lower(): value for name, value in (headers or {}).items()}


@contextmanager
def senders_trace(headers: Mapping[str, str] | None) -> Iterator[None]:
    """Make a run that starts in this block join the trace in the `traceparent` header."""
    outer = context.attach(TraceContextTextMapPropagator().extract(lowered(headers)))
    try:
        yield
    finally:
        context.detach(outer)


async def undecoded(message: Any) -> Any:
    """Give a FastStream handler the raw message, so that it can say why one is malformed."""
    return message.raw_message
