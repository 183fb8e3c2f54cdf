"""JSON Schemas and the AsyncAPI document, generated from the models that the feed uses."""

from functools import reduce
from importlib.metadata import version
from operator import or_
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from backtrail.engine.nats.names import Names
from backtrail.events import Event, Json, people, run
from backtrail.events.commit import AnyEvent
from backtrail.observability.feed import contract
from backtrail.observability.feed.publisher import CONTENT_TYPE, TYPE_PREFIX
from backtrail.observability.feed.recorded import Origin


class _CloudEvent(BaseModel):
    specversion: Literal["1.0"]
    id: str = Field(description="The same on every delivery.")
    source: str = Field(description="Names the log.")
    subject: str = Field(description="The run's id.")
    time: str = Field(json_schema_extra={"format": "date-time"})
    datacontenttype: Literal["application/json"]
    agent: str
    position: int = Field(description="The event's number in the run, from 1.")
    origin: Origin
    traceparent: str = Field("", description="Names the run's span.")
    tenant: str = Field("", description="The run's tenant, if it has one.")
    metadata: str = Field("", description="The run's metadata as JSON, up to 4,096 characters.")
    omitted: str = Field("", description="Fields of `data` emptied to fit a message.")


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _envelope(kind: type[Event]) -> type[BaseModel]:
    name: Any = Literal[TYPE_PREFIX + kind.model_fields["type"].default]
    return create_model(
        f"{kind.__name__}Event", __base__=_CloudEvent, type=(name, ...), data=(kind, ...)
    )


def _messages() -> dict[str, tuple[JsonSchemaMode, Any]]:
    kinds = get_args(get_args(AnyEvent)[0])
    of_runs = [kind for kind in kinds if kind.__module__ in (run.__name__, people.__name__)]
    return {
        "event": ("serialization", reduce(or_, map(_envelope, of_runs))),
        **{name: ("validation", kind) for name, kind in contract.BY_NAME.items()},
        "reply": ("serialization", contract.Accepted | contract.Refused),
        "read-reply": ("serialization", contract.Piece | contract.Refused),
    }


def json_schemas() -> dict[str, Json]:
    """One self-contained schema for each kind of message, by name."""
    return {
        name: {"$schema": _Generator.schema_dialect}
        | TypeAdapter(kind).json_schema(mode=mode, schema_generator=_Generator)
        for name, (mode, kind) in _messages().items()
    }


def asyncapi(namespace: str = "") -> dict[str, Json]:
    """Return the AsyncAPI document. FastStream's own has no replies or subject parameters."""
    names = Names(namespace)
    payloads, shared = TypeAdapter.json_schemas(
        [(name, mode, TypeAdapter(kind)) for name, (mode, kind) in _messages().items()],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Generator,
    )
    messages: dict[str, Json] = {
        name: {"payload": payload} for (name, _), payload in payloads.items()
    }
    messages["event"]["contentType"] = CONTENT_TYPE
    channels = {
        "events": _channel(f"{names.events}.{{agent}}.{{run}}.{{type}}", "event")
        | {
            "description": f"Kept in the JetStream stream {names.feed_stream}.",
            "parameters": {
                "agent": {"description": "The agent's name, percent-encoded but for words and -."},
                "run": {"description": "The first 32 hex digits of the SHA-256 of the run's id."},
                "type": {"description": "One or two tokens, such as action or run.ended."},
            },
        },
        "replies": _channel(None, "reply", "read-reply"),
        **{name: _channel(f"{names.commands}.{name}", name) for name in contract.BY_NAME},
    }
    operations = {
        "events": {
            "action": "send",
            "summary": "Each event of each run, at least once, in order within a run.",
            "channel": _ref("channels", "events"),
        },
        **{name: _operation(name, kind) for name, kind in contract.BY_NAME.items()},
    }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Backtrail", "version": version("backtrail")},
        "defaultContentType": "application/json",
        "servers": {
            "nats": {
                "host": "{address}",
                "protocol": "nats",
                "variables": {"address": {"description": "`backtrail connection` prints it."}},
            }
        },
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages, "schemas": shared["$defs"]},
    }


def _channel(address: str | None, *messages: str) -> dict[str, Json]:
    refs = {name: _ref("components", "messages", name) for name in messages}
    return {"address": address, "messages": refs}


def _operation(name: str, kind: type[contract.RunCommand]) -> dict[str, Json]:
    reply = "read-reply" if kind is contract.Read else "reply"
    return {
        "action": "receive",
        "summary": kind.__doc__,
        "channel": _ref("channels", name),
        "reply": {
            "channel": _ref("channels", "replies"),
            "messages": [_ref("channels", "replies", "messages", reply)],
        },
    }


def _ref(*path: str) -> dict[str, str]:
    return {"$ref": "/".join(("#", *path))}
