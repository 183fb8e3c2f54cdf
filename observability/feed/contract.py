"""The commands that other programs may send, and the replies that they get."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, create_model

from backtrail.engine.runtime.commands import DECISIONS, Command, Submit
from backtrail.events import Error, Json, Wait
from backtrail.events.base import Record
from backtrail.projections.run.state import Status

Code: TypeAlias = Literal["invalid", "not_found", "refused", "unavailable", "internal"]


class RunCommand(Command):
    """A command that names its run in the body, as all do on NATS."""

    run_id: str


class Start(Submit, RunCommand):
    """Submit a run. The sender chooses its id, so sending this twice starts one run."""

    run_id: Annotated[str, Field(min_length=1)]
    agent: str
    deadline: Annotated[float | None, Field(gt=0, description="Seconds from now.")] = None
    data: dict[str, Json] | None = None


class Show(RunCommand):
    """Ask where the run stands."""


class Read(RunCommand):
    """Fetch one event whole, as JSON text, in as many pieces as it takes."""

    position: Annotated[int, Field(ge=1)]
    offset: Annotated[int, Field(ge=0, description="The last reply's `next_offset`.")] = 0


def _with_run_id(name: str, model: type[Command]) -> type[RunCommand]:
    title, bases = name.title().replace("_", ""), (model, RunCommand)
    made = create_model(title, __base__=bases, __doc__=model.__doc__, __module__=__name__)
    assert issubclass(made, RunCommand)
    return made


BY_NAME: dict[str, type[RunCommand]] = {
    "start": Start,
    **{name: _with_run_id(name, model) for name, model in DECISIONS.items()},
    "show": Show,
    "read": Read,
}


class RunSummary(Record):
    """Where a run stands."""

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
    """The command failed. After `unavailable` or `internal` it may be stored: send it again."""

    ok: Literal[False] = False
    code: Code
    message: str
