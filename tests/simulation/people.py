"""People, who decide through the engine's public methods on what they last saw of a run."""

from contextlib import suppress

from backtrail.errors import InvalidInput
from backtrail.projections.run.state import child_id
from simulation.network import Disconnected

CARELESS = "careless"
"""Says that a write did not happen, without looking. Everyone else looks, and voids it."""

_WHIMS = "pause", "resume", "resume", "send", "send", "cancel", "correct"


class People:
    def __init__(self, random, faults, fleet, outside, history):
        self._random, self._faults, self._fleet = random, faults, fleet
        self._outside, self._history = outside, history

    def meddle(self, run_id):
        """Decide something, whether or not the run is waiting for it."""
        run, random = self._history.latest(run_id), self._random
        asking = [c for c in run.calls.values() if c.phase in ("approval", "in_doubt", "input")]
        whim = random.choice(_WHIMS)
        if asking and random.random() < 0.7:
            call = random.choice(asking)
            self.answer(run, call.phase, call.action.call_id)
        elif whim == "send":
            self._decide(run, "send", "Hello?")
        elif whim == "correct" or (run.paused and whim == "pause"):
            self._decide(run, "correct", "c1-1", "Corrected.")
        else:
            self._decide(run, whim)

    def answer(self, run, reason, call_id):
        if reason == "approval":
            self._decide(run, self._random.choice(("approve", "approve", "reject")), call_id)
        elif reason == "input":
            self._decide(run, "send", "Yes.", call_id=call_id)
        elif reason == "paused":
            self._decide(run, "resume")
        elif reason == "in_doubt":
            self._act(lambda engine: self._resolve(engine, run.id, call_id))

    async def _resolve(self, engine, run_id, call_id):
        if self._faults.strikes("careless person"):
            return await engine.resolve(run_id, call_id, happened=False, by=CARELESS)
        owner, _, own_id = child_id(run_id, call_id).rpartition("/")  # it may be a sub-agent's
        call = self._history.latest(owner).calls.get(own_id)
        if not (call and call.phase == "in_doubt"):
            return await engine.load(run_id)
        self._outside.void(owner, own_id, call.attempt)
        happened = self._outside.took_effect(owner, own_id)
        output = "It took effect." if happened and call.action.needs_output else None
        return await engine.resolve(
            run_id, call_id, happened=happened, output=output, attempt=call.attempt
        )

    def _decide(self, run, method, *args, **options):
        self._act(lambda engine: getattr(engine, method)(run.id, *args, **options))

    def _act(self, decision):
        worker = self._fleet.any_worker()

        async def decide():
            with suppress(InvalidInput, Disconnected):
                self._history.returned(await decision(worker.engine))

        worker.process.create_task(decide())
