"""The two weeks: tickets, deploys, the shop's troubles, and a review each Friday."""

import random
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from pathlib import Path

from backtrail import Agent, Debugger, Engine, Review
from backtrail.demo import support
from backtrail.demo.agenda import Agenda, Work
from backtrail.demo.crash import kill_after_payment
from backtrail.demo.home import DATASET, PROMPT_FILE
from backtrail.demo.people import People
from backtrail.demo.server import Fault, serving
from backtrail.demo.shop import Shop
from backtrail.demo.tickets import (
    FORGOTTEN,
    HASH_SIGN,
    KILLED,
    LATE,
    NO_COURIER,
    OUTAGE,
    RENAMED,
    WEEK,
    Ticket,
    Topic,
    make_tickets,
    moment,
)
from backtrail.events.evals import CaseVerdict
from backtrail.projections.analytics.catchup import Progress
from backtrail.projections.report.model import Report
from backtrail.projections.run.state import child_id

_DEPLOYS = {"1.2": 0.0, "1.3": moment(2, "Mon", 8), support.agent.version: moment(2, "Wed", 8)}
_HUMAN_COST = 4.0
_FIXED_PROMPT = f"{support.INSTRUCTIONS} Pay first, then answer.\n"
_OTHER_CASES = 20
_GATEWAY_SECONDS = 10


@dataclass(frozen=True)
class Outcome:
    """What the two weeks produced, for `backtrail demo` to show."""

    report: Report
    """The report of the second week."""
    tickets: int
    runs: int
    """One for each ticket, and those of the sub-agent."""
    payments: int
    paid_twice: list[str]
    killed_run: str
    undone_run: str
    """The sub-agent's run that found no courier and released its item."""
    renamed_mode: str
    """The id of the mode that the new order API caused."""
    renamed_run: str
    open_approval: tuple[str, str]
    """The ids of a run and of its call that still waits for approval."""
    eval: dict[CaseVerdict, int]
    """The verdicts on a prompt that fixes the refunds which were only promised."""


async def play(home: Path, today: date, progress: Progress) -> Outcome:
    """Simulate the two whole ISO weeks before `today`."""
    monday = today - timedelta(days=today.weekday(), weeks=2)
    agenda = Agenda(start := datetime.combine(monday, time(), UTC).timestamp())
    async with agenda.engine(home.resolve()) as engine:
        story = _Story(engine, agenda, start, progress)
        with serving(story.shop, story.on_request):
            await agenda.play()
        week = f"{monday + timedelta(weeks=1):%G-W%V}"
        waiting = await engine.load(story.first(FORGOTTEN))
        review = Review(engine, clock=lambda: start + 2 * WEEK)
        no_courier = await engine.load(story.first(NO_COURIER))
        [exchange] = (call for step in no_courier.steps for call in step.actions if call.child)
        return Outcome(
            report=await review.report(week=week),
            tickets=len(story.tickets),
            runs=len(await review.runs()),
            payments=len(story.shop.payments()),
            paid_twice=story.shop.paid_twice(),
            killed_run=story.first(KILLED),
            undone_run=child_id(no_courier.id, exchange.call_id),
            renamed_mode=story.modes[RENAMED],
            renamed_run=story.first(RENAMED),
            open_approval=(waiting.id, next(iter(waiting.calls))),
            eval=await _prove_prompt_fix(engine, review, week, story.modes[LATE]),
        )


async def _prove_prompt_fix(
    engine: Engine, review: Review, week: str, mode: str
) -> dict[CaseVerdict, int]:
    """Save the mode's runs and some good ones as a data set, and try a new prompt on it."""
    runs = await review.runs(week=week, agent=support.agent.name)
    good = [run.id for run in runs if run.outcome == "completed"][:_OTHER_CASES]
    failed = [run.id for run in runs if run.mode_id == mode]
    debugger, folder = Debugger(engine), engine.home / DATASET
    await debugger.evals.save(folder, runs=sorted([*failed, *good]))
    (engine.home / PROMPT_FILE).write_text(_FIXED_PROMPT, "utf-8")
    result = await debugger.evaluate(support.agent, dataset=folder, instructions=_FIXED_PROMPT)
    return result.variants[0].counts


class _Story:
    def __init__(self, engine: Engine, agenda: Agenda, start: float, progress: Progress) -> None:
        self._engine, self._agenda, self._start, self._progress = engine, agenda, start, progress
        self.tickets = make_tickets()
        self.shop = Shop.found(engine.home, (o for each in self.tickets for o in each.orders))
        self.modes: dict[Topic, str] = {}
        self._versions = {at: replace(support.agent, version=v) for v, at in _DEPLOYS.items()}
        self._faults = {
            (collection, ticket.orders[0].id): iter(faults)
            for ticket in self.tickets
            for collection, faults in ticket.topic.faults.items()
        }
        self._people = People(engine, agenda, self._deployed)
        self._review = Review(engine, clock=agenda.now)
        self._arrived, self._latencies = 0, random.Random(1)

        for ticket in self.tickets:
            self._plan(ticket.at, partial(self._arrive, ticket))
        self._plan(0, partial(self._review.configure, human_cost=_HUMAN_COST))
        self._plan(moment(1, "Fri", 17), self._first_review)
        self._plan(moment(2, "Fri", 17), self._second_review)

    def on_request(self, collection: str, order_id: str) -> Fault | None:
        """Let the time of a request to the shop pass, and return what goes wrong with it."""
        fault = next(self._faults.get((collection, order_id), iter(())), None)
        if collection == "parcels" and OUTAGE[0] <= self._elapsed <= OUTAGE[1]:
            fault = Fault.UNAVAILABLE
        times_out = fault in (Fault.STALL, Fault.TIME_OUT_AFTER)
        seconds = _GATEWAY_SECONDS if times_out else self._latencies.uniform(0.03, 0.12)
        self._agenda.skip_to(self._agenda.now() + seconds)
        return fault

    def first(self, topic: Topic) -> str:
        return next(ticket.id for ticket in self.tickets if ticket.topic is topic)

    @property
    def _elapsed(self) -> float:
        return self._agenda.now() - self._start

    def _plan(self, at: float, work: Work) -> None:
        self._agenda.plan(self._start + at, work)

    def _deployed(self) -> Agent:
        return self._versions[max(at for at in self._versions if at <= self._elapsed)]

    async def _arrive(self, ticket: Ticket) -> None:
        if ticket.topic is KILLED:
            await kill_after_payment(ticket, self.shop, self._engine.home, self._agenda.now())
        await self._people.work(ticket)
        self._arrived += 1
        self._progress(self._arrived, len(self.tickets))

    async def _first_review(self) -> None:
        await self._find_modes(HASH_SIGN, LATE)
        await self._review.note(
            self.modes[HASH_SIGN],
            title="order numbers with a # are not found",
            cause='The model took the # in "#1042" for a part of the order number.',
            fix="Drop the sign before the lookup",
            owner="agent team",
        )
        await self._review.note(
            self.modes[LATE],
            title='said "refunded", no refund call',
            cause="On late orders the model apologises and skips the refund.",
            fix="Pay first, then answer",
            owner="agent team",
        )
        for topic in HASH_SIGN, LATE:
            await self._review.resolve(self.modes[topic], version="1.3")

    async def _second_review(self) -> None:
        await self._find_modes(RENAMED)
        await self._review.note(
            self.modes[RENAMED],
            cause="Version 2 of the order API renamed amount to total.",
            fix="Accept both names in lookup_order",
            owner="payments team",
        )

    async def _find_modes(self, *topics: Topic) -> None:
        failed = {run.id: run.mode_id for run in await self._review.runs() if run.mode_id}
        self.modes |= {topic: failed[self.first(topic)] for topic in topics}
