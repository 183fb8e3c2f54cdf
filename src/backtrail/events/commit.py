"""The wire format: one message is one commit of one or more events to one journal."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, TypeAlias, TypeVar

from pydantic import Field, ValidationError
from pydantic_core import to_json

from backtrail.errors import DamagedLog
from backtrail.events import people, run, shared
from backtrail.events.base import Event, Record
from backtrail.events.evals import EvalEvent
from backtrail.events.findings import Finding
from backtrail.events.retention import RetentionEvent
from backtrail.events.review import ReviewEvent

FORMAT_VERSION = 1

Space: TypeAlias = Literal["run", "definition", "key", "secret", "review", "log", "forgotten"]

RunEvent: TypeAlias = (
    run.RunStarted
    | run.Claimed
    | run.Thought
    | run.Action
    | run.Intent
    | run.Observation
    | run.LateResult
    | run.Notice
    | run.Compacted
    | run.Suspended
    | run.Stopping
    | run.RunEnded
    | people.Message
    | people.Approved
    | people.Rejected
    | people.Resolved
    | people.Corrected
    | people.DataEdited
    | people.Paused
    | people.Resumed
    | people.CancelRequested
    | people.Verdict
    | Finding
)
"""Any event of a run. Comparing its `type` narrows it to one class."""

AnyEvent: TypeAlias = Annotated[
    RunEvent
    | shared.LogCreated
    | shared.AgentDefined
    | shared.KeyReserved
    | shared.SecretKept
    | shared.SecretRegistered
    | ReviewEvent
    | EvalEvent
    | RetentionEvent,
    Field(discriminator="type"),
]


class Journal(NamedTuple):
    """An ordered list of commits: a run's, or that of something which runs share."""

    name: str
    space: Space = "run"

    def __str__(self) -> str:
        return f"{self.space} {self.name!r}"


class Position(NamedTuple):
    """The end of a journal as a reader or writer knows it."""

    seq: int = 0
    """The stream sequence of the last commit."""
    events: int = 0


START = Position()


class Header(Record):
    """A commit without its events, which is quicker to read."""

    v: Literal[1]
    id: str
    space: Space
    name: str
    prev: int
    """The stream sequence of the journal's previous commit, or 0."""
    offset: int
    """How many events of the journal come before this commit."""


class Commit(Header):
    """Events that are appended together."""

    events: tuple[AnyEvent, ...] = ()
    blob: str | None = None
    """Set, with no events, when the commit is too large for a message and is an object."""


H = TypeVar("H", bound=Header)


def encode_event(event: Event) -> bytes:
    """Encode an event as JSON, without the fields that hold their defaults."""
    fields = event.__pydantic_serializer__.to_json(event, exclude_defaults=True)
    return b'{"type":"%b",%b' % (event.type.encode(), fields[1:])


def encode_commit(
    commit_id: str, journal: Journal, after: Position, events: Sequence[bytes], blob: str = ""
) -> bytes:
    """Wrap encoded events, or the name of their blob, as one message."""
    body = b'"blob":%b' % to_json(blob) if blob else b'"events":[%b]' % b",".join(events)
    return b'{"v":%d,"id":"%b","space":"%b","name":%b,"prev":%d,"offset":%d,%b}' % (
        FORMAT_VERSION,
        commit_id.encode(),
        journal.space.encode(),
        to_json(journal.name),
        after.seq,
        after.events,
        body,
    )


def decode_commit(data: bytes) -> Commit:
    """Read a commit, or raise `DamagedLog`."""
    return _decode(Commit, data)


def decode_header(data: bytes) -> Header:
    """Read a commit without its events."""
    return _decode(Header, data)


def _decode(model: type[H], data: bytes) -> H:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the message"
        raise DamagedLog(
            f"A commit is not in log format {FORMAT_VERSION} ({place}: {first['msg'][:200]}). "
            "If a newer Backtrail wrote it, upgrade."
        ) from None
