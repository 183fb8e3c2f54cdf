"""Runs that are read in pieces, in any order, give the same answers as a rebuild."""

import random

import pytest

from backtrail.events import ExpectedCall, Spent, Usage
from backtrail.events.findings import Finding
from support.history import (
    DAY,
    MONDAY,
    STEP_LIMIT,
    History,
    Run,
    append,
    error,
    memory_engine,
)

REFUND = [ExpectedCall(name="refund", arguments={"amount": 1}), ExpectedCall(name="ledger")]
KINDS = "timeout", "not_found", "internal"


def random_run(rng, name):
    start = rng.choice([{"task": rng.choice("123")}, {"expected": REFUND}, {"input": name}])
    at, agent = MONDAY + rng.randrange(-9, 4) * DAY, rng.choice(["support", "billing"])
    run = Run(name, at, agent, imported=rng.random() < 0.3, version=rng.choice("12"), **start)
    for _ in range(rng.randrange(4)):
        match rng.randrange(8):
            case 0:
                run.fail(
                    "lookup", rng.choice([f"order {name} not found", "down"]), rng.choice(KINDS)
                )
            case 1:
                failure = error("it did not finish", rng.choice(KINDS))
                run.ask("helper").observe(error=failure, spent=Spent(usage=Usage()))
            case 2:
                run.call("ledger", effect=rng.choice(["read"] * 5 + ["write"]))
            case _:
                args = {"amount": rng.randint(1, 2), "ref": rng.randint(1, 3)}
                run.call(rng.choice(["refund", "refund", "send_mail"]), args, effect="write")
    run.end(*rng.choice([["completed"]] * 4 + [["failed"]] * 2 + [["failed", STEP_LIMIT]]))
    for _ in range(rng.choice([0, 0, 1, 2])):
        if rng.random() < 0.7:
            run.verdict(rng.random() < 0.5, rng.choice(["", "", "polite"]))
        else:
            run.add(Finding, source=rng.choice(["person", "judge"]), cause=rng.choice("xy"))
    return run


async def answers(review):
    return await review.report(), await review.modes(), await review.runs()


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(3))
async def test_findings_and_modes_do_not_depend_on_how_the_log_was_read(tmp_path, seed):
    rng = random.Random(seed)
    runs = [random_run(rng, f"r{n}") for n in range(60)]
    async with memory_engine(tmp_path) as engine:
        review = History(engine).review
        while unfinished := [run for run in runs if run.events]:
            for run in rng.sample(unfinished, min(len(unfinished), 25)):
                size = rng.randint(1, 9)
                await append(engine.log, run.id, run.events[:size])
                del run.events[:size]
            async with review.snapshot():
                pass
        piecemeal = await answers(review)
        await review.rebuild()
        assert await answers(review) == piecemeal
    assert any("refund" in mode.title and mode.silent for mode in piecemeal[1])


async def test_a_modes_kind_does_not_depend_on_which_failure_came_first(tmp_path):
    async def mode_after(*kinds):
        async with memory_engine(tmp_path) as engine:
            history = History(engine)
            for kind in kinds:
                run = (
                    Run(kind)
                    .ask("helper")
                    .observe(error=error("no", kind), spent=Spent(usage=Usage()))
                )
                [mode] = await (await history.add(run.give_up())).modes()
            return mode.id, mode.kind

    assert await mode_after("timeout", "auth") == await mode_after("auth")
