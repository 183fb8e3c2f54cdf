import asyncio
import json

import pytest

from backtrail import Agent, Reply, Review, ToolError, Usage, import_files
from backtrail.engine.judge.judge import Judge
from backtrail.errors import InvalidInput
from backtrail.events.findings import standing
from backtrail.testing import ScriptedModel


def saying(*answers):
    usage = Usage(input_tokens=1000, output_tokens=100)
    return ScriptedModel(*(Reply(answer=answer, usage=usage) for answer in answers))


async def judged(engine, model, *runs, again=False, **budget):
    judge = Judge(engine, model, price=(10, 10), context=4000)
    return await judge.run(await judge.plan(runs or None, all=True, again=again), **budget)


async def finding(engine, run):
    return standing(await engine.events(run)).get("judge")


async def test_an_unexplained_failure_gets_a_finding_once(shop, failed_run, answer):
    await failed_run("r1")
    await shop.run(Agent("shop", ScriptedModel("Hello.")), "Hi", id="fine")
    model = saying(answer)

    result = await judged(shop, model)

    assert ([each.run_id for each in result.judged], result.cost) == (["r1"], pytest.approx(0.011))
    found = await finding(shop, "r1")
    assert (found.step, found.tool, found.category) == (1, "refund", "broke a rule")
    assert (found.cause, found.quotation) == (answer["sentence"], answer["quotation"])
    assert ((await judged(shop, model, "r1")).already_judged, len(model.seen)) == (1, 1)
    await judged(shop, model, "r1", again=True)
    assert len(model.seen) == 2


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"quotation": "the customer had no receipt"}, "is not in the run"),
        ({"quotation": "a"}, "too short"),
        ({"quotation": None}, "is not in the run"),
        ({"step": 3}, "from 1 to 2"),
        ({"step": 2}, "step 2 has no call"),
        ({"category": "laziness"}, "category"),
        ({"sentence": " "}, "needs a sentence"),
    ],
)
async def test_an_answer_that_the_log_does_not_bear_out_is_never_recorded(
    shop, failed_run, answer, wrong, complaint
):
    await failed_run("r1")
    result = await judged(shop, saying(answer | wrong, answer | wrong), "r1")
    assert complaint in result.refused["r1"]
    assert (result.ok, await finding(shop, "r1")) == (False, None)

    assert (await judged(shop, saying(answer | wrong, answer), "r1")).ok


async def test_a_grade_or_a_doubt_changes_no_outcome(shop, failed_run, answer, tmp_path):
    await failed_run("r1")
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"id": "u1", "messages": chat}))
    await import_files(shop.log, tmp_path / "chat.jsonl")
    assert (await Judge(shop).plan(all=True)).runs == ["r1", "u1"]
    assert (await Judge(shop).plan(all=True, grade=False)).runs == ["r1"]

    await judged(shop, saying({"verdict": "passed"}), "u1")
    await judged(shop, saying(answer | {"verdict": "cannot_tell"}), "r1")

    graded, doubted = await finding(shop, "u1"), await finding(shop, "r1")
    assert (graded.passed, doubted.passed, doubted.step) == (True, None, None)
    assert [(await shop.load(run)).outcome for run in ("u1", "r1")] == ["unknown", "failed"]
    assert (await Judge(shop).plan(all=True)).runs == []


async def test_the_budget_is_never_passed_and_the_rest_can_follow(shop, failed_run, answer):
    for number in range(8):
        await failed_run(f"r{number}")

    first = await judged(shop, saying(answer), dollars=0.09)
    assert first.judged
    assert first.not_asked
    assert first.cost <= 0.09
    second = await judged(shop, saying(answer))
    assert sorted(each.run_id for each in second.judged) == sorted(first.not_asked)


async def test_a_budget_in_dollars_needs_a_price(shop):
    judge = Judge(shop, "openai-chat:home-made")
    assert judge.budget() == (1_000_000, "tokens")
    with pytest.raises(InvalidInput, match="--price"):
        judge.budget(dollars=1)


async def test_it_stops_when_the_model_keeps_failing(shop, failed_run):
    for number in range(10):
        await failed_run(f"r{number}")
    result = await judged(shop, ScriptedModel(ToolError("The key is wrong", kind="auth")))
    assert (result.stopped, bool(result.not_asked), result.cost) == (
        "the model keeps failing",
        True,
        0,
    )


async def test_an_answer_that_was_paid_for_survives_a_crash(shop, failed_run, answer, monkeypatch):
    await failed_run("r1")
    model = saying(answer)

    async def crash(*_, **__):
        raise asyncio.CancelledError

    with monkeypatch.context() as patch:
        patch.setattr(shop, "verdict", crash)
        with pytest.raises(asyncio.CancelledError):
            await judged(shop, model)
    result = await judged(shop, model)

    assert (len(model.seen), len(result.judged), result.cost) == (1, 1, 0)


async def test_it_is_shown_its_own_tenants_modes_and_can_join_one(shop, failed_run, answer):
    for tenant, message in (("acme", "The till is locked"), ("bolt", "The safe is empty")):
        broken = Agent("shop", ScriptedModel(ToolError(message, kind="business_rule")))
        await shop.run(broken, tenant, tenant=tenant)
    await failed_run("r1", tenant="acme")
    [mode] = [each for each in await Review(shop).modes() if "till" in each.title]
    model = saying(answer | {"mode": mode.id})

    await judged(shop, model, "r1")

    assert f"[{mode.id}]" in model.seen[0].input
    assert "safe" not in model.seen[0].input
    assert (await finding(shop, "r1")).mode.signature.startswith(mode.id[3:])


async def test_one_cause_is_one_mode_and_the_judges_runs_are_not_counted(shop, failed_run, answer):
    review = Review(shop)
    await failed_run("r1")
    await judged(shop, saying(answer))
    [mode] = [each for each in await review.modes() if each.failed_runs]
    await failed_run("r2")
    model = saying(answer | {"category": "misread a result", "mode": mode.id})
    await judged(shop, model)

    report = await review.report(all=True)
    assert mode.title in model.seen[0].input
    assert [(each.id, each.failed_runs) for each in report.modes] == [(mode.id, 2)]
    assert (report.runs.total, [each.agent for each in report.agents]) == (2, ["shop"])


async def test_a_fault_in_a_message_blames_no_call(shop, failed_run, answer):
    await failed_run("r1")
    await judged(shop, saying(answer | {"call_id": None}))
    assert (await finding(shop, "r1")).call_id is None


async def test_it_never_sees_what_a_person_said_of_the_run(shop, failed_run, answer):
    await failed_run("r1")
    await shop.verdict("r1", False, step=1, cause="Zebra", reason="Zebra")
    model = saying(answer | {"mode": "FM-00000000"})
    await judged(shop, model, "r1")
    assert "Zebra" not in model.seen[0].input
    assert (await finding(shop, "r1")).mode is None
