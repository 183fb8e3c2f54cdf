"""Events that belong to no single run: agent definitions, business keys and secrets."""

from operator import not_
from typing import Literal

from pydantic import Field

from backtrail.events.base import Effect, Event, Json, Record


class ToolSchema(Record):
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Json]
    effect: Effect


class Definition(Record):
    """All that a prompt takes from the agent. Stored once, and named in runs by its hash."""

    instructions: str = ""
    tools: tuple[ToolSchema, ...] = ()
    result_chars: int = 20_000
    """A longer result is shortened for the model."""
    prompt_tokens: int | None = None
    output_schema: Json = None
    data_schema: Json = None
    model: Json = None
    """The first model's name and settings, so that a replay notices a change."""
    result_schemas: dict[str, Json] = Field(default_factory=dict, exclude_if=not_)
    """By tool, what a result that a person gives must fit."""


class LogCreated(Event):
    """Lets a cache tell this log from another."""

    type: Literal["log.created"] = "log.created"
    id: str


class AgentDefined(Event):
    """Stores a definition."""

    type: Literal["agent.defined"] = "agent.defined"
    definition: Definition


class KeyReserved(Event):
    """This call owns the key. Its run's log says whether the write was made."""

    type: Literal["key.reserved"] = "key.reserved"
    run_id: str
    call_id: str
    args_hash: str


class SecretKept(Event):
    """A credential that a tool made. Its key comes from its reference, which is not stored here."""

    type: Literal["secret.kept"] = "secret.kept"
    id: str
    """The digest of its reference."""
    ciphertext: str


class SecretRegistered(Event):
    """A fingerprint, by which a process that was never given the secret finds it in a text."""

    type: Literal["secret.registered"] = "secret.registered"
    reference: str
    size: int
    """In bytes of UTF-8."""
    has_spaces: bool
    salt: str
    quick: int
    """A few bits of a checksum, which spare most candidates the slow hash."""
    slow: str
