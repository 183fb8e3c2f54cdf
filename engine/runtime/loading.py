"""Loads a run's state from the log."""

from dataclasses import replace

from backtrail.engine.log.protocol import Log
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import Journal, Position
from backtrail.events.values import valid_text
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState

MAX_ID_CHARS = 16_384


def run_journal(run_id: str) -> Journal:
    """Return a run's journal, or raise if the id is not valid."""
    if not isinstance(run_id, str) or len(run_id) > MAX_ID_CHARS or valid_text(run_id) != run_id:
        raise InvalidInput(
            f"A run id must be Unicode text of at most {MAX_ID_CHARS:,} characters, "
            f"not {run_id!r:.80}."
        )
    return Journal(run_id)


async def load(log: Log, run_id: str) -> tuple[RunState, Position]:
    """Return the run's own state, without the earlier runs of its conversation."""
    events, end = await log.read(run_journal(run_id))
    if not events:
        raise RunNotFound(run_id)
    return fold(RunState(run_id), events), end


async def refresh(log: Log, state: RunState, end: Position) -> tuple[RunState, Position]:
    """Bring a state up to the end of its journal."""
    events, end = await log.read(Journal(state.id), end)
    return fold(state, events), end


class Conversations:
    """Joins a run to those that it continues. They have ended, so they are cached."""

    _REMEMBERED = 128

    def __init__(self, log: Log) -> None:
        self._log, self._edition = log, ""
        self._recent: dict[str, tuple[RunState, ...]] = {}

    async def joined(self, state: RunState) -> RunState:
        if state.continues is None or state.earlier:
            return state
        return replace(state, earlier=await self.up_to(state.continues))

    async def up_to(self, last: str) -> tuple[RunState, ...]:
        if (edition := await self._log.edition()) != self._edition:
            self._edition, self._recent = edition, {}
        recent = self._recent
        newest_first: list[RunState] = []
        run_id: str | None = last
        while run_id is not None and run_id not in recent:
            run, _ = await load(self._log, run_id)
            if not run.ended:
                raise InvalidInput(
                    f"Run {run_id!r} is {run.status}, and only an ended run can be continued. "
                    "Use `send` to give it a message."
                )
            newest_first.append(run)
            run_id = run.continues
        known = () if run_id is None else recent[run_id]
        history = recent[last] = (*known, *reversed(newest_first))
        if len(recent) > self._REMEMBERED:
            del recent[next(iter(recent))]
        return history
