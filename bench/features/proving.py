"""Explaining failures and proving fixes: findings, checks, the judge, evals and data sets."""

import json
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from backtrail import Agent, Call, Debugger, Judge, Reply, Review, RunState, check, tool
from backtrail.engine.runtime.concurrency import for_each
from bench.features.desk import NO_LIMIT, look_up
from bench.features.feature import Action, Case, Feature, Table, once

APP = f"{__name__}:payer"
STEPS = 3
OPINION = {
    "verdict": "failed",
    "sentence": "It paid the wrong amount.",
    "step": 1,
    "category": "misread a result",
    "quotation": "shop.example",
}


@tool
async def pay(number: int, amount: int) -> str:
    """Pay money back."""
    return "paid"


async def rules(run: RunState) -> Reply:
    """Look up an order and pay for it, in turns. The last amount is the one in the metadata."""
    first, steps = run.input
    if (done := len(run.steps)) == steps:
        return Reply(answer="done")
    if (steps - done) % 2 == 0:
        return Reply(calls=[Call("look_up", {"number": first + done})])
    amount = run.metadata["amount"] if done == steps - 1 else 40
    return Reply(calls=[Call("pay", {"number": first + done, "amount": amount})])


payer = Agent("payer", rules, tools=[look_up, pay], limits=NO_LIMIT)


@check
def paid_in_full(run: RunState) -> bool:
    return run.steps[-1].actions[0].args["amount"] == 40


async def add_run(c: Case, first: int, steps: int, amount: int = 40, **start: Any) -> RunState:
    """It has failed, with no error, unless the amount is 40."""
    run = await c.engine.run(payer, [first, steps], metadata={"amount": amount}, **start)
    return await c.engine.verdict(run, amount == 40)


def right_calls(first: int, steps: int) -> list[dict[str, Any]]:
    numbers = range(first + (steps - 1) % 2, first + steps, 2)
    return [{"name": "pay", "arguments": {"number": n, "amount": 40}} for n in numbers]


async def twins(c: Case) -> None:
    await for_each(
        range(2 * c.size), lambda n: add_run(c, n // 2, STEPS, 40 + n % 2, task=f"{c.id}{n // 2}")
    )


async def twins_of_one_task(c: Case) -> None:
    await for_each(range(2 * c.size), lambda n: add_run(c, 0, STEPS, 40 + n % 2 * n, task=c.id))


async def expected_calls(c: Case) -> None:
    await for_each(
        range(c.size), lambda n: add_run(c, n, STEPS, 41, expected=right_calls(n, STEPS))
    )


async def long_twins(c: Case) -> None:
    await for_each((40, 41), lambda amount: add_run(c, 0, c.size, amount, task=c.id))


async def long_expected_calls(c: Case) -> None:
    await add_run(c, 0, c.size, 41, expected=right_calls(0, c.size))


def findings(name: str, add_runs: Action, failed: int | None = None) -> Feature:
    """The first reading of runs that were just added. `failed` of them, or `size`, paid wrongly."""

    async def given(c: Case) -> None:
        c.before = explained(to_jsonable_python(await Review(c.engine).modes()))
        await add_runs(c)

    def explained(modes: list[Any]) -> int:
        return sum(each["failed_runs"] for each in modes if "wrong `amount`" in each["title"])

    return Feature(
        f"findings, {name}",
        given,
        lambda c, modes: explained(modes) - c.before == (failed or c.size),
        python=lambda c: Review(c.engine).modes(),
    )


@once
async def unexplained_runs(c: Case) -> None:
    await for_each(range(c.size), lambda n: add_run(c, n, STEPS, 41, id=f"r{n}"))
    await Review(c.engine).modes()


async def batch_replies(c: Case) -> None:
    await unexplained_runs(c)
    body = {"model": "m", "choices": [{"message": {"content": json.dumps(OPINION)}}]}
    lines = ({"custom_id": f"r{n}", "response": {"body": body}} for n in range(c.size))
    c.path.write_text("\n".join(map(json.dumps, lines)))


async def judge(c: Case, **choice: Any) -> Any:
    judge = Judge(c.engine, lambda run: Reply(answer=OPINION))
    return await judge.run(await judge.plan(again=True, **choice), tokens=10**9)


async def batch_requests(c: Case) -> Any:
    judge = Judge(c.engine)
    await judge.write_requests(plan := await judge.plan(all=True), c.path)
    return plan


@once
async def passed_runs(c: Case) -> None:
    await for_each(range(c.size), lambda n: add_run(c, n, STEPS))
    await Review(c.engine).modes()


@once
async def a_data_set(c: Case) -> dict[str, Path]:
    await passed_runs(c)
    await Debugger(c.engine).evals.save(c.path, all=True)
    return {"dataset": c.path}


@once
async def two_evals(c: Case) -> None:
    await passed_runs(c)
    for name in ("old", "new"):
        await Debugger(c.engine).evaluate(payer, id=name)


@once
async def runs_of_one_task(c: Case) -> None:
    await for_each(range(c.size), lambda n: add_run(c, 0, STEPS))
    await Review(c.engine).modes()


async def a_long_run(c: Case) -> None:
    await add_run(c, 0, c.size, id=c.id, task=c.id)
    await Review(c.engine).modes()


async def cases_page(c: Case) -> str:
    return (await c.client.get("/evals/cases?a=old&b=new")).raise_for_status().text


def an_eval(name: str, given: Action) -> Feature:
    return Feature(
        name,
        given,
        all_pass,
        python=lambda c: Debugger(c.engine).evaluate(payer, id=c.id),
        cli=f"eval --all --app {APP} --id $id",
    )


def all_pass(c: Case, result: Any) -> bool:
    return len(result["still_passing"]) == c.size


def all_judged(c: Case, result: Any) -> bool:
    return len(result["judged"]) == c.size


JUDGE = [
    Feature(
        "unexplained",
        unexplained_runs,
        lambda c, runs: len(runs) == 20,
        python=lambda c: Review(c.engine).unexplained(limit=20),
        cli="runs --unexplained --limit 20",
        http="GET /unexplained?limit=20",
    ),
    Feature(
        "check --dry-run",
        unexplained_runs,
        lambda c, done: len(done["failed"]["paid_in_full"]) == c.size,
        python=lambda c: Review(c.engine).check([paid_in_full], record=False, all=True),
        cli=f"check {__name__}:paid_in_full --dry-run",
    ),
    Feature(
        "judge --requests",
        unexplained_runs,
        lambda c, plan: len(plan["runs"]) == len(c.path.read_bytes().splitlines()) == c.size,
        python=batch_requests,
        cli="judge --all --requests $path",
    ),
    Feature(
        "judge --replies",
        batch_replies,
        all_judged,
        python=lambda c: Judge(c.engine).read_replies(c.path, again=True),
        cli="judge --replies $path --again",
    ),
    Feature(
        "judge", unexplained_runs, all_judged, python=lambda c: judge(c, all=True, explained=True)
    ),
]
EVALS = [
    Feature(
        "eval --save",
        passed_runs,
        lambda c, saved: len(saved if isinstance(saved, list) else saved["runs"]) == c.size,
        python=lambda c: Debugger(c.engine).evals.save(c.path, all=True),
        cli="eval --all --save $path",
    ),
    Feature(
        "eval --dataset",
        a_data_set,
        all_pass,
        python=lambda c: Debugger(c.engine).evaluate(payer, dataset=c.dataset),
        cli=f"eval --dataset $dataset --app {APP}",
    ),
    an_eval("eval", passed_runs),
    Feature(
        "evals, compared",
        two_evals,
        lambda c, compared: len(compared["cases"]) == c.size,
        python=lambda c: Debugger(c.engine).evals.compare("old", "new"),
        cli="evals old new",
    ),
    Feature("evals, compared", two_evals, lambda c, page: "still passing" in page, http=cases_page),
]
LONG_RUNS = [
    findings("long twins", long_twins, failed=1),
    findings("long, expected", long_expected_calls, failed=1),
    Feature(
        "judge, a long run",
        a_long_run,
        lambda c, result: len(result["judged"]) == 1,
        python=lambda c: judge(c, runs=[c.id]),
    ),
    Feature(
        "eval, a long run",
        a_long_run,
        lambda c, result: result["still_passing"] == [c.id],
        python=lambda c: Debugger(c.engine).evaluate(payer, runs=[c.id]),
        cli=f"eval $id --app {APP}",
    ),
]

TABLES = [
    Table(50, "runs", [findings("twins", twins)]),
    Table(50, "runs", [findings("one task", twins_of_one_task)]),
    Table(50, "runs", [findings("expected calls", expected_calls)]),
    Table(30, "runs", JUDGE),
    Table(30, "runs", EVALS),
    Table(30, "runs", [an_eval("eval, one task", runs_of_one_task)]),
    Table(50, "steps", LONG_RUNS),
]
