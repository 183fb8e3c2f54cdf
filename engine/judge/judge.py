"""`Judge`, which plans the work, asks a model and records its findings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from pydantic import ValidationError

from backtrail.engine.engine import Engine, Run, id_of
from backtrail.engine.judge import batch
from backtrail.engine.judge.answer import Answer, checked
from backtrail.engine.judge.asking import ask
from backtrail.engine.judge.budget import Budget, list_price
from backtrail.engine.judge.question import FIXED_TOKENS, LEAST_TOKENS, Question, question_about
from backtrail.engine.judge.results import Judged, Judging, Plan
from backtrail.engine.judge.selection import KnownModes, runs_to_judge
from backtrail.engine.models import lenient
from backtrail.engine.models.protocol import Provider
from backtrail.engine.models.providers import provider
from backtrail.engine.models.reply import Model
from backtrail.engine.models.settings import APIS, Price
from backtrail.engine.review.review import Review
from backtrail.engine.runtime.concurrency import for_each
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events import Usage
from backtrail.events.errors import explain
from backtrail.events.findings import JUDGE_AGENT, standing
from backtrail.projections.analytics.catchup import Progress
from backtrail.projections.prompt.messages import tokens
from backtrail.projections.report.period import Scope, or_all
from backtrail.projections.review.catalog import ModeNotFound
from backtrail.projections.run.state import RunState

DEFAULT_DOLLARS = 5.0
DEFAULT_TOKENS = 1_000_000
"""The budget where the model's price is unknown."""
_CONTEXT = 48_000
_USUAL_REPLY, _LONGEST_REPLY = 300, 8_000
_ATTEMPTS = 2
"""The engine asks once more after an answer that fails its checks."""
_AT_ONCE = 4
_FAILURES_IN_A_ROW = 4
_ABOUT_ONE_RUN = ("InvalidAnswer", "ContextWindowExceeded", "Refused")


class Judge:
    """Asks a model where and why runs went wrong, and records its answers as findings."""

    def __init__(
        self,
        engine: Engine,
        model: Model | Provider | str = "",
        *,
        price: tuple[float, float] | None = None,
        context: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`price` is US dollars for a million input and output tokens, and `context` is tokens."""
        if price and not all(0 <= each < math.inf for each in price):
            raise InvalidInput(f"Expected a price of zero or more; found {price}.")
        self._engine, self._model, self._progress = engine, model, progress
        self._review = Review(engine, progress=progress)
        self._modes: KnownModes | None = None
        self.name = model if isinstance(model, str) else getattr(model, "name", "a function")
        self.price = Price(*price) if price else list_price(self.name)
        api = APIS.get(self.name.partition(":")[0])
        self._context = context or (api and api.context) or _CONTEXT
        self._reply_tokens = min(self._context // 4, _LONGEST_REPLY)
        self._prompt_tokens = self._context * 3 // 4
        if isinstance(model, Provider):
            self._prompt_tokens = min(self._prompt_tokens, model.prompt_tokens)
        if self._prompt_tokens < LEAST_TOKENS:
            least = math.ceil(LEAST_TOKENS * 4 / 3)
            raise InvalidInput(f"The judge needs a context of {least:,} tokens or more.")

    async def plan(
        self,
        runs: Sequence[Run] | None = None,
        *,
        mode: str | None = None,
        grade: bool = True,
        explained: bool = False,
        again: bool = False,
        limit: int | None = None,
        **scope: Unpack[Scope],
    ) -> Plan:
        """Choose runs and estimate their cost. No model is called, and nothing is recorded.

        It takes these runs, a mode's, or a period's unexplained failures and, with `grade`, its
        runs with no outcome. Those that the judge has answered for are skipped, unless `again`.
        """
        if runs is None:
            period, now = or_all(scope) if mode else scope, self._engine.services.clock()
            runs = await self._review.read(
                lambda view: runs_to_judge(view, now, period, mode, grade, explained)
            )
        self._modes = await self._review.read(KnownModes)
        chosen, skipped, read = list[str](), 0, 0
        for run_id in dict.fromkeys(map(id_of, runs)):
            if len(chosen) == limit:
                break
            if not (question := await self._question(run_id, again)):
                skipped += 1
                continue
            read += FIXED_TOKENS + tokens(question.text(self._prompt_tokens))
            chosen.append(run_id)
        usage = Usage(input_tokens=read, output_tokens=_USUAL_REPLY * len(chosen))
        return Plan(
            runs=chosen,
            already_judged=skipped,
            again=again,
            tokens=read + usage.output_tokens,
            cost=self.price.of(usage) if self.price else None,
        )

    def budget(self, dollars: float | None = None, tokens: int | None = None) -> tuple[float, str]:
        """Return the amount that `run` may spend, and its unit, "dollars" or "tokens"."""
        if dollars is not None and tokens is not None:
            raise InvalidInput("Give the budget in dollars or in tokens, but not both.")
        if dollars is not None and not self.price:
            raise InvalidInput(
                f"The price of {self.name} is unknown, so a budget in dollars cannot be kept. "
                "Give its price (--price IN OUT), or a budget in tokens (--tokens)."
            )
        if tokens is not None or not self.price:
            return DEFAULT_TOKENS if tokens is None else tokens, "tokens"
        return DEFAULT_DOLLARS if dollars is None else dollars, "dollars"

    async def run(
        self, plan: Plan, *, dollars: float | None = None, tokens: int | None = None
    ) -> Judging:
        """Ask the model about each run of a plan, until the budget has no room for another."""
        amount, unit = self.budget(dollars, tokens)
        model, budget, failures = self._live_model(), Budget(amount), 0
        result = Judging(already_judged=plan.already_judged, cost=0.0 if self.price else None)

        async def judge(run_id: str) -> None:
            nonlocal failures
            if not (question := await self._question(run_id, plan.again)):
                result.already_judged += 1  # by another process, since the plan was made
                return
            text = question.text(self._prompt_tokens)
            async with budget.holding(self._measure(self._most(text), unit)) as affordable:
                if not affordable:
                    result.stopped = result.stopped or "the budget has no room for another run"
                if result.stopped:
                    result.not_asked.append(run_id)
                    return
                run, before = await ask(self._engine, model, question, text)
                used = self._used(run, before, text)
                budget.spend(self._measure(used, unit))
            result.tokens += used.input_tokens + used.output_tokens
            result.cost = self.price and (result.cost or 0) + self.price.of(used)
            if run.status == "completed":
                failures = 0
                await self._record(result, run_id, Answer.model_validate(run.output), self.name)
                return
            result.refused[run_id] = run.error.message if run.error else f"{run.id} is {run.status}"
            failures += not (run.error and run.error.type in _ABOUT_ONE_RUN)
            if failures >= _FAILURES_IN_A_ROW:
                result.stopped = "the model keeps failing"

        async def attempt(run_id: str) -> None:
            try:
                if result.stopped:
                    result.not_asked.append(run_id)
                else:
                    await judge(run_id)
            except InvalidInput as error:
                result.refused[run_id] = str(error)
            if self._progress:
                self._progress(len(result.judged) + len(result.refused), len(plan.runs))

        await for_each(plan.runs, attempt, _AT_ONCE)
        return result

    async def write_requests(self, plan: Plan, path: str | Path) -> None:
        """Write a request for each run of a plan, in OpenAI's batch format."""
        with batch.request_file(Path(path)) as file:
            for run_id in plan.runs:
                if question := await self._question(run_id, plan.again):
                    text = question.text(self._prompt_tokens)
                    file.write(batch.request_line(run_id, text, self.name))

    async def read_replies(self, path: str | Path, *, again: bool = False) -> Judging:
        """Check each reply in a batch's output file against the log, and record those that hold."""
        result, replies = Judging(), batch.read_replies(Path(path))
        for done, reply in enumerate(replies, 1):
            result.refused.pop(reply.run_id, None)  # a later line may be a second try
            try:
                if not (question := await self._question(reply.run_id, again)):
                    result.already_judged += 1
                elif reply.problem:
                    result.refused[reply.run_id] = reply.problem
                else:
                    answer = Answer.model_validate(lenient.parse(reply.text))
                    answer = checked(answer, question)
                    await self._record(result, reply.run_id, answer, reply.model or self.name)
            except ValidationError as error:
                result.refused[reply.run_id] = f"The answer is invalid: {explain(error)}"
            except BacktrailError as error:
                result.refused[reply.run_id] = str(error)
            except ValueError as error:
                result.refused[reply.run_id] = f"The answer is invalid: {error}"
            if self._progress:
                self._progress(done, len(replies))
        return result

    def _live_model(self) -> Model | Provider:
        if not isinstance(self._model, str):
            return self._model
        return provider(
            self._model, price=self.price, context=self._context, max_tokens=self._reply_tokens
        )

    def _most(self, text: str) -> Usage:
        """The most that one run can use. The second attempt also reads the first one's reply."""
        read = _ATTEMPTS * (FIXED_TOKENS + tokens(text)) + self._reply_tokens
        return Usage(input_tokens=read, output_tokens=_ATTEMPTS * self._reply_tokens)

    def _used(self, run: RunState, before: RunState | None, text: str) -> Usage:
        """The tokens just used. Where a server reports none, an estimate is counted."""
        if before and before.ended:
            return Usage()
        earlier = before.tokens if before else (0, 0, 0)
        read, written, cached = (now - then for now, then in zip(run.tokens, earlier, strict=True))
        if not (read or written) and (not run.error or run.error.kind == "bad_output"):
            read, written = FIXED_TOKENS + tokens(text), _USUAL_REPLY
        return Usage(input_tokens=read, output_tokens=written, cached_tokens=cached)

    def _measure(self, usage: Usage, unit: str) -> float:
        if self.price and unit == "dollars":
            return self.price.of(usage)
        return usage.input_tokens + usage.output_tokens

    async def _question(self, run_id: str, again: bool) -> Question | None:
        """None if the judge has answered for the run, unless it is to be asked `again`."""
        events = await self._engine.events(run_id)
        if not again and "judge" in standing(events):
            return None
        question = await question_about(self._engine, run_id, events)
        run = question.run
        if run.agent == JUDGE_AGENT:
            raise InvalidInput(f"Run {run_id!r} is the judge's own. Name the run that it judged.")
        self._modes = self._modes or await self._review.read(KnownModes)
        return replace(question, modes=self._modes.for_run(run_id, run.agent, run.tenant))

    async def _record(self, result: Judging, run_id: str, answer: Answer, by: str) -> None:
        try:
            await self._engine.verdict(
                run_id,
                answer.passed,
                source="judge",
                by=by,
                step=answer.step,
                call_id=answer.call_id,
                category=answer.category or "",
                cause=answer.sentence,
                quotation=answer.quotation or "",
                mode=answer.mode,
            )
        except ModeNotFound:  # it has gone since it was offered
            await self._record(result, run_id, answer.model_copy(update={"mode": None}), by)
        else:
            result.judged.append(Judged(run_id=run_id, **dict(answer)))
