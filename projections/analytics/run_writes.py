"""Reads the writes that runs made, and those that were expected of them."""

from collections.abc import Collection
from typing import NamedTuple

from pydantic_core import from_json

from backtrail.events import Json
from backtrail.projections.analytics.database import Database, with_key_in
from backtrail.projections.findings.effects import Effects
from backtrail.projections.findings.writes import Write


class Call(NamedTuple):
    """A call that may write: one entry of the column `writes`."""

    position: int
    step: int
    call_id: str
    tool: str
    args: Json
    defaults: Json
    took_effect: bool


class RunWrites(NamedTuple):
    """One run's calls that may write, and the writes that a right run makes, if it was told."""

    id: str
    agent: str
    steps: int
    calls: list[Call]
    expected: list[Write] | None

    @property
    def made(self) -> list[Write]:
        return [Write(c.tool, c.args, c.call_id, c.defaults) for c in self.calls if c.took_effect]


def read_writes(db: Database, keys: Collection[int], effects: Effects) -> dict[int, RunWrites]:
    """Return the writes of the runs with these keys."""
    if not keys:
        return {}
    found = db.execute(
        f"SELECT key, run_id, agent, steps, writes, expected FROM stored.runs {with_key_in(keys)}"
    )
    runs = {}
    for key, run_id, agent, steps, writes, expected in found.fetchall():
        wanted = expected and [
            Write(call["name"], call.get("arguments"))
            for call in from_json(expected)
            if effects.of(agent, call["name"]) != "read"
        ]
        calls = [Call(*call) for call in from_json(writes or "[]")]
        runs[key] = RunWrites(run_id, agent, steps, calls, wanted)
    return runs
