"""Stores a run as one readable file, which needs no log to replay."""

from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError, model_validator
from pydantic_core import from_json, to_json

from backtrail.engine.log.encode import encode
from backtrail.engine.replay.recording import Recording
from backtrail.errors import InvalidInput
from backtrail.events import AgentDefined, Definition, Json, RunStarted
from backtrail.events.base import Record
from backtrail.events.commit import AnyEvent
from backtrail.events.errors import explain
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState


class _Run(Record):
    id: str
    events: tuple[AnyEvent, ...]

    @model_validator(mode="after")
    def _begins_with_its_start(self) -> Self:
        if not (self.events and isinstance(self.events[0], RunStarted)):
            raise ValueError("the first event must be run.started")
        return self


class Fixture(Record):
    """The content of a pinned run's JSON file."""

    format: Literal[1]
    run: _Run
    earlier: tuple[_Run, ...] = ()
    """The runs of its conversation before it, oldest first."""
    definitions: dict[str, Definition]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig"))
        except (OSError, UnicodeError, ValidationError) as error:
            raise InvalidInput(
                f"{path} is not a pinned run: {explain(error)}. `backtrail pin` writes it again."
            ) from None

    def recording(self) -> Recording:
        earlier = tuple(fold(RunState(run.id), run.events) for run in self.earlier)
        return Recording(self.run.id, self.run.events, self.definitions, earlier)


def fixture_text(recording: Recording, earlier: list[Recording]) -> str:
    """Return a fixture's JSON, masked again for the secrets registered since the run."""

    def run(each: Recording) -> Json:
        return {"id": each.id, "events": [from_json(encode(event)[1]) for event in each.events]}

    definitions = {
        name: encode(AgentDefined(at=0, definition=definition))[0].definition
        for name, definition in sorted(recording.definitions.items())
    }
    content = {
        "format": 1,
        "run": run(recording),
        "earlier": list(map(run, earlier)),
        "definitions": definitions,
    }
    return to_json(content, indent=2).decode() + "\n"
