"""Asks a model about one run, in a run of the judge's own."""

from functools import partial
from itertools import count
from typing import Annotated

from pydantic import AfterValidator

from backtrail.engine.agents.agent import Agent, Limits
from backtrail.engine.engine import Engine
from backtrail.engine.judge.answer import Answer, checked
from backtrail.engine.judge.question import INSTRUCTIONS, Question
from backtrail.engine.log.protocol import digest
from backtrail.engine.models.protocol import Provider
from backtrail.engine.models.reply import Model
from backtrail.errors import RunNotFound
from backtrail.events.findings import JUDGE_AGENT
from backtrail.projections.run.state import RunState

_UNLIMITED = 10**9


async def ask(
    engine: Engine, model: Model | Provider, question: Question, text: str
) -> tuple[RunState, RunState | None]:
    """Return the judge's run about a question, and that run as it was before, if it existed.

    Its id follows from the judged run's length, so an interrupted run is resumed, and an answer
    that was paid for but not recorded is not bought again.
    """
    agent = Agent(
        JUDGE_AGENT,
        model,
        instructions=INSTRUCTIONS,
        output=Annotated[Answer, AfterValidator(partial(checked, question=question))],
        limits=Limits(prompt_tokens=_UNLIMITED),  # the question has been cut to fit already
        lean_mode=None,
    )
    judged = question.run
    for attempt in count(1):
        run_id = f"judge-{digest(judged.id)[:16]}-{judged.events}-{attempt}"
        try:
            before = await engine.load(run_id)
        except RunNotFound:
            about = {"judged_run": judged.id}
            run = await engine.run(agent, text, id=run_id, metadata=about, tenant=judged.tenant)
            return run, None
        if before.status not in ("failed", "cancelled"):
            return await engine.run(agent, id=run_id), before
    raise AssertionError("count() has no end")
