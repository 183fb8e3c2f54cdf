"""The people around the agent: customers who answer and judge, and staff who approve."""

from collections.abc import Callable
from functools import partial

from backtrail import Agent, Engine, RunState
from backtrail.demo.agenda import Agenda
from backtrail.demo.tickets import MINUTE, Ticket

_ANSWERS_AFTER = 20 * MINUTE
_STAFF = "support lead"


class People:
    """Hands tickets to the agent, and plays the customers and staff who respond to it."""

    def __init__(self, engine: Engine, agenda: Agenda, deployed: Callable[[], Agent]) -> None:
        """`deployed` gives the version of the agent that is live at the moment."""
        self._engine, self._agenda, self._deployed = engine, agenda, deployed

    async def work(self, ticket: Ticket) -> None:
        """Start or resume the ticket's run, and plan what it then waits for."""
        run = await self._engine.run(self._deployed(), ticket.text, id=ticket.id)
        if run.status == "completed" and ticket.topic.verdict:
            passed, reason = ticket.topic.verdict
            await self._engine.verdict(run, passed, by="customer", reason=reason)
        elif run.wake_at and any(wait.until for wait in run.waiting):
            self._agenda.plan(run.wake_at, partial(self.work, ticket))
        elif run.waiting:
            later = self._agenda.now() + _ANSWERS_AFTER
            self._agenda.plan(later, partial(self._answer, ticket, run))

    async def _answer(self, ticket: Ticket, run: RunState) -> None:
        engine, call_id = self._engine, run.waiting[0].call_id or ""
        match run.waiting[0].reason, ticket.topic.approval:
            case "input", _:
                await engine.send(run, f"It is {ticket.orders[0].id}.", by="customer")
            case "approval", "given":
                await engine.approve(run, call_id, by=_STAFF, reason="The photo shows the damage.")
            case "approval", "refused":
                await engine.reject(run, call_id, by=_STAFF, reason="The photo shows no damage.")
            case "approval", "withdrawn":
                await engine.cancel(run, by="customer", reason="It works after all.")
            case _:
                return
        await self.work(ticket)
