"""The commands that other programs may send, and the replies that they get."""

from typing import Annotated, Literal, TypeAlias

from pydantic import ConfigDict, Field

from backtrail.events import Error, Json, Wait
from backtrail.events.base import Record
from backtrail.projections.run.state import Status

Code: TypeAlias = Literal["invalid", "not_found", "refused", "unavailable", "internal"]


class Command(Record):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    run_id: str


class Start(Command):
    """Submit a run. The sender chooses its id, so sending this twice starts one run."""

    run_id: Annotated[str, Field(min_length=1)]
    agent: str
    input: Json = None
    continues: str | None = None
    deadline: Annotated[float | None, Field(gt=0, description="Seconds from now.")] = None
    data: dict[str, Json] | None = None
    metadata: dict[str, Json] | None = None


class _Decision(Command):
    by: str = ""
    reason: str = ""


class Approve(_Decision):
    """Let a call that waits for approval go ahead."""

    call_id: str


class Reject(_Decision):
    """Refuse a call that waits for approval."""

    call_id: str


class Send(Command):
    """Answer the run's question, or add to its next prompt. A run takes each `key` once."""

    text: str
    key: str = ""
    call_id: str | None = None
    by: str = ""


class Pause(_Decision):
    """Calls under way finish, and no other starts."""


class Resume(_Decision):
    """End a pause."""


class Cancel(_Decision):
    """End the run, once no write is under way or in doubt."""


class Verdict(_Decision):
    """Say whether an ended run did its job, or passed the check called `name`."""

    passed: bool
    name: str = ""


class Show(Command):
    """Ask where the run stands."""


class Read(Command):
    """Fetch one event whole, as JSON text, in as many pieces as it takes."""

    position: Annotated[int, Field(ge=1)]
    offset: Annotated[int, Field(ge=0, description="The last reply's `next_offset`.")] = 0


BY_NAME: dict[str, type[Command]] = {
    kind.__name__.lower(): kind
    for kind in (Start, Approve, Reject, Send, Pause, Resume, Cancel, Verdict, Show, Read)
}


class RunSummary(Record):
    id: str
    agent: str
    status: Status
    output: Json
    error: Error | None
    waiting: tuple[Wait, ...]
    subject: Annotated[str, Field(description="Matches all of the run's events in the feed.")]


class Accepted(Record):
    """The command is on disk, and this is the run after it."""

    ok: Literal[True] = True
    run: RunSummary
    omitted: Annotated[str, Field(description="Fields of `run` emptied to fit a message.")] = ""


class Piece(Record):
    """Part of an event's JSON text."""

    ok: Literal[True] = True
    text: str
    next_offset: Annotated[int | None, Field(description="Null after the last piece.")]


class Refused(Record):
    """After `unavailable` or `internal`, the command may have been stored: send it again."""

    ok: Literal[False] = False
    code: Code
    message: str
