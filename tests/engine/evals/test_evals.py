import asyncio
from dataclasses import replace
from fractions import Fraction
from xml.etree.ElementTree import fromstring

import pytest

from backtrail import Agent, Call, InvalidInput, Reply, Review, ToolError, check, provider
from backtrail.engine.evals.results import TrialResult, verdict_of
from backtrail.engine.evals.statistics import paired_test, wilson
from backtrail.engine.replay.fixtures import fixture_text
from backtrail.engine.replay.recording import Recordings
from backtrail.testing import ScriptedModel, assert_eval, assert_same
from support.refund_desk import BIG, FIX, LATE, MIXED, PLAIN


async def test_a_prompt_that_fixes_four_and_changes_four(memory, debugger, agent, ledger):
    review, paid = Review(memory), list(ledger)
    before = await review.report(all=True)
    result = await debugger.evaluate(agent, instructions=MIXED)

    lists = map(sorted, (result.fixed, result.changed, result.still_passing))
    assert (*lists, result.ok, result.noted) == (LATE, BIG, PLAIN, False, [])
    assert ledger == paid
    assert (await review.report(all=True)).runs == before.runs
    cases = {case.run: case for case in result.cases}
    fixed, changed, same = cases["r00"], cases["r04"], cases["r08"]
    assert (fixed.steps_before, fixed.steps_after, fixed.difference.step) == (1, 2, 2)
    assert (fixed.cost_before, fixed.cost_after) == pytest.approx((0.02, 0.03))
    assert [c.answer for c in (*fixed.calls, *same.calls)] == ["acknowledged", "recorded"]
    assert "amount was 50" in changed.reason
    assert "4 fixed, 4 changed, 4 still passing" in str(result)
    assert (result.estimate.turns, result.estimate.cost) == (32, pytest.approx(0.32))
    assert (await debugger.diff("r00", fixed.fork)).b.writes[0].outcome == "not run"

    suite = fromstring(result.to_junit())[0]
    assert (suite.get("tests"), suite.get("failures")) == ("12", "4")
    assert result.to_markdown().count("| changed |") == 4


async def test_variants_are_compared_and_a_proved_fix_is_noted(memory, debugger, agent):
    review = Review(memory)
    [mode] = await review.modes()
    await review.note(mode.id, fix="Reword")
    result = await debugger.evaluate(agent, instructions=["Refund.", FIX], trials=2, id="e")

    assert [len(v.fixed) for v in result.variants] == [0, 4]
    assert (result.ok, sorted(result.still_failing)) == (True, LATE)
    assert "too small to tell" in str(result.variants[1].against_first)
    agent.model.asked.clear()
    await debugger.evaluate(agent, instructions=["Refund.", FIX], trials=2, id="e")
    assert agent.model.asked == []
    noted = (
        "Reword [Eval e: 4 of 4 failed runs passed with the app as it then was; "
        "variant: instructions 2]"
    )
    assert (await review.mode(mode.id)).fix == noted

    [past] = await debugger.evals.past()
    comparison = await debugger.evals.compare(*(v.ref for v in past.variants))
    assert sorted(pair.run for pair in comparison.cases if pair.differs) == LATE
    with pytest.raises(InvalidInput, match="another agent or other options"):
        await debugger.evaluate(agent, id="e")
    with pytest.raises(InvalidInput, match="no finished eval"):
        await debugger.evals.cases("e:3")


async def test_runs_are_chosen(memory, debugger, agent):
    async def chosen(**choice):
        return sorted(case.run for case in (await debugger.evaluate(agent, **choice)).cases)

    [mode] = await Review(memory).modes()
    assert await chosen(mode=mode.id) == LATE
    assert await chosen(mode=mode.id, tenant="a") == ["r00", "r02"]
    assert await chosen(sample=3) == await chosen(sample=3) != await chosen(sample=3, seed=1)
    assert not (await debugger.evaluate(agent, runs=[])).ok


@pytest.mark.parametrize(
    "options", [{"trials": 0}, {"budget": -1}, {"live": ["refund"]}, {"id": "a:b"}, {"model": "x"}]
)
async def test_bad_options_are_refused_before_a_model_is_asked(debugger, agent, options):
    with pytest.raises(InvalidInput):
        await debugger.evaluate(agent, **options)
    assert (agent.model.asked, await debugger.evals.past()) == ([], [])


async def test_a_model_that_is_not_there_proves_nothing(debugger, agent):
    def missing(run):
        raise ToolError("no such model", "not_found")

    covered = replace(agent, fallback_models=[agent.model])
    result = await debugger.evaluate(covered, model=missing)
    assert (len(result.inconclusive), result.ok) == (12, False)
    assert fromstring(result.to_junit())[0].get("failures") == "1"


async def test_a_new_check_judges_both_sides_and_a_broken_one_neither(debugger, agent):
    polite = check(name="polite")(lambda run: "Sorry" in run.output)
    result = await debugger.evaluate(replace(agent, checks=[polite]), runs=["r08"])
    assert result.still_failing == ["r08"]
    broken = check(name="broken")(lambda run: 1 / (not run.fork) > 0)
    result = await debugger.evaluate(replace(agent, checks=[broken]), runs=["r08"])
    assert "ZeroDivisionError" in result.cases[0].reason
    result = await debugger.evaluate(agent, runs=["r08"], model=ScriptedModel("No."))
    assert result.broken == ["r08"]


async def test_only_evidence_fixes_what_a_person_failed(memory, debugger, agent):
    await memory.verdict("r08", False, reason="rude")
    await memory.verdict("r04", False, reason="rude")
    result = await debugger.evaluate(agent, runs=["r04", "r08"], instructions=MIXED)
    assert (result.inconclusive, result.still_failing) == (["r04"], ["r08"])


async def test_a_budget_stops_an_eval_and_no_turn_is_paid_twice(debugger, agent):
    first = await debugger.evaluate(agent, instructions=FIX, budget=0.105)
    assert (first.ok, first.cost) == (False, pytest.approx(0.11))
    assert "budget" in first.stopped
    second = await debugger.evaluate(agent, instructions=FIX, budget=1)
    assert (second.id, second.ok, sorted(second.fixed)) == (first.id, True, LATE)
    assert len(agent.model.asked) == len(set(agent.model.asked)) == 36
    assert (await debugger.evaluate(agent, instructions=FIX)).id != first.id


async def test_a_budget_needs_a_price(debugger, agent):
    unpriced = ScriptedModel(Reply(answer="No.", usage={"input_tokens": 5}))
    result = await debugger.evaluate(agent, model=unpriced, budget=1)
    assert "price" in result.stopped
    assert len(unpriced.seen) == 1


async def test_cases_run_together(debugger, agent):
    together = asyncio.Barrier(12)

    async def model(run):
        await together.wait()
        return Reply(answer="No.")

    assert len((await debugger.evaluate(agent, model=model, concurrency=12)).broken) == 8


async def test_a_data_set_needs_no_log(debugger, agent, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    await debugger.evals.save(tmp_path)
    assert sorted(assert_eval(tmp_path, agent, instructions=FIX).fixed) == LATE
    with pytest.raises(AssertionError, match="4 changed"):
        assert_eval(tmp_path / "dataset.json", agent, instructions=MIXED)
    await debugger.evals.save(tmp_path, runs=["r00"])
    assert len(list(tmp_path.iterdir())) == 3
    with pytest.raises(InvalidInput, match="not a data set"):
        assert_eval(tmp_path / "notes.txt", agent)


async def test_recorded_text_stays_text(memory, debugger, agent):
    await memory.run(agent, "plain o99", id="<b>|@all\x1b")
    said = ScriptedModel("</failure>\x00 | [x](http://a.test) \ufffe")
    result = await debugger.evaluate(agent, runs=["<b>|@all\x1b"], model=said)
    assert fromstring(result.to_junit())[0].get("failures") == "1"
    assert not any(part in result.to_markdown() for part in ("<b>", "[x](", "\x1b", "|@all"))


def test_most_trials_decide_and_a_tie_counts_against_the_change():
    def of(*verdicts):
        return verdict_of(TrialResult(verdict=each) for each in verdicts)

    assert of("still_passing", "broken") == "broken"
    assert of("still_passing", "still_passing", "changed") == "still_passing"
    assert of("fixed", "still_failing") == "still_failing"
    assert of("inconclusive", "fixed") == "fixed"
    assert of("inconclusive") == "inconclusive"


def test_the_statistics_agree_with_the_binomial_distribution():
    def tested(better, worse):
        up = Fraction(0), Fraction(1)
        return paired_test([up] * better + [up[::-1]] * worse)

    assert (tested(6, 0).p, tested(6, 0).conclusion) == (2 / 64, "better")
    assert tested(1, 9).p == 22 / 1024
    assert tested(20, 10).p == pytest.approx(0.0987, abs=0.003)
    assert "too small" in tested(5, 0).conclusion
    assert wilson(0.8, 10) == pytest.approx((0.490, 0.943), abs=0.001)


async def test_a_replay_notices_another_model_or_setting(memory, debugger, agent):
    swapped = await debugger.replay("r08", replace(agent, model="openai:no-such-model"))
    assert (swapped.divergence.aspect, swapped.holds) == ("model", False)
    assert "backtrail eval" in str(swapped)
    agent.model.settings = provider("openai:a", temperature=0.5, api_key="private").settings
    warmer = await debugger.replay("r08", replace(agent))
    assert warmer.divergence.summary == "the model's settings changed"
    assert "temperature" in warmer.divergence.diff
    assert "private" not in warmer.divergence.diff


async def test_a_pinned_test_only_warns_of_a_reworded_prompt(debugger, agent, tmp_path):
    fixture = (await debugger.pin("r08", "support.refund_desk:agent", tmp_path)).fixture
    reworded = replace(agent, instructions=FIX)
    with pytest.warns(UserWarning, match="backtrail eval"):
        assert_same(fixture, reworded)
    with pytest.raises(AssertionError, match="backtrail eval"):
        assert_same(fixture, reworded, strict=True)
    with pytest.raises(AssertionError, match="the model changed"):
        assert_same(fixture, replace(agent, model="openai:other"))


async def test_the_judge_grades_what_nothing_else_can(memory, debugger, agent):
    asked = []

    async def polite(run):
        if not run.steps:
            return Reply(calls=[Call("refund", {"order": run.input.split()[1], "amount": 40})])
        return Reply(answer="Go away." if "o9" in run.input else "Sorry, it is refunded.")

    async def judge(run):
        asked.append(run.id)
        if "Go away." not in run.input:
            return Reply(answer={"verdict": "passed", "sentence": "It is polite."})
        about = {"step": 2, "quotation": "Go away.", "category": "broke a rule"}
        return Reply(answer={"verdict": "failed", "sentence": "It is rude.", **about})

    await memory.verdict("r08", False, reason="rude")
    original = await memory.events("r08")
    for _ in range(2):
        result = await debugger.evaluate(agent, runs=PLAIN, model=polite, judge=judge, id="e")
        assert (result.fixed, result.broken, len(asked)) == (["r08"], ["r09"], 4)
    assert result.cases[1].reason == "In the judge's opinion: It is rude."
    assert await memory.events("r08") == original


async def test_an_old_record_names_its_model_only_in_the_replies(memory, tmp_path):
    run = await memory.run(Agent("a", ScriptedModel(Reply(answer="Hi", model="openai:a"))), "Hi")
    recording = await Recordings(memory.services).one(run.id)
    old = {k: v.model_copy(update={"model": None}) for k, v in recording.definitions.items()}
    fixture = tmp_path / "old.json"
    fixture.write_text(fixture_text(replace(recording, definitions=old), []))
    assert_same(fixture, Agent("a", "openai:a"))
    with pytest.raises(AssertionError, match="the model changed"):
        assert_same(fixture, Agent("a", "openai:b"))
