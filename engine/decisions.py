"""Appending to a run from outside, under the same compare-and-set as its worker."""

from backtrail.engine.admission import admit
from backtrail.engine.loading import load, refresh
from backtrail.engine.log.protocol import Conflict, Wake
from backtrail.engine.seal import seal
from backtrail.engine.services import Services
from backtrail.events import Event, Journal
from backtrail.projections.evolve import fold
from backtrail.projections.state import RunState

NUDGE = "nudge"
"""The signal that tells a run's worker to read the log. Without it, its next commit finds out."""


async def append(services: Services, run_id: str, event: Event) -> RunState:
    log = services.log
    state, end = await load(log, run_id)
    while sealed := [seal(each) for each in admit(state, event)]:
        after = fold(state, (each for each, _ in sealed))
        wake = None if after.ended else Wake(state.agent)
        try:
            end = await log.append(Journal(run_id), end, [data for _, data in sealed], wake)
        except Conflict:
            state, end = await refresh(log, state, end)
            continue
        if state.worker:
            services.signals.send(NUDGE, run_id.encode())
            # This round trip also keeps the caller from getting ahead of the signal.
            after, _ = await refresh(log, after, end)
        return after
    return state
