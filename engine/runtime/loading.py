"""Loads a run's state from the log."""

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
