"""Findings as failures: their rank, their modes, and what the report says of them."""

import pytest

from backtrail import Debugger
from backtrail.events import ExpectedCall, Verdict
from backtrail.events.findings import JUDGE_AGENT
from backtrail.projections.report.formats import render
from support.history import History, Run, append, broken, error, healthy, memory_engine

REFUND = [ExpectedCall(name="get_order"), ExpectedCall(name="refund", arguments={"amount": 40})]


@pytest.fixture
async def history(tmp_path):
    async with memory_engine(tmp_path) as engine:
        yield History(engine)


def refunds(name, amount, status="failed", **start):
    return Run(name, **start).call("refund", {"amount": amount}, effect="write").end(status)


async def titles(history, *runs):
    review = await history.add(*runs)
    modes = {mode.id: mode.title for mode in await review.modes()}
    return {run.id: modes[run.mode_id] for run in await review.runs() if run.mode_id}


async def test_a_finding_outranks_only_the_errors_that_a_run_got_past(history):
    def erring(name):
        return Run(name, expected=REFUND).fail("get_order", "no such order")

    tried = Run("tried", expected=REFUND).ask("refund", effect="write").observe(error=error("no"))
    assert await titles(
        history,
        erring("past").call("refund", {"amount": 4}, effect="write").end("failed"),
        erring("gave up").give_up(),
        erring("checked").call("get_order").end().verdict(False, "polite"),
        tried.end("failed"),
        refunds("right", 40, expected=REFUND),
        refunds("lucky", 40, "completed", expected=REFUND),
    ) == {
        "past": "refund: wrong `amount`",
        "gave up": "no such order",
        "checked": "check polite failed",
        "tried": "refund never succeeded",
        "right": "no error was raised; last write was refund",
    }
    query = (
        "SELECT origin, tool, call_id, is_primary FROM failures WHERE run_id = 'past' ORDER BY 1"
    )
    assert [tuple(row.values()) for row in await history.review.sql(query)] == [
        ("expected", "refund", "c2", True),
        ("tool", "get_order", "c1", False),
    ]


async def test_a_later_twin_explains_a_run_of_its_own_tenant_and_old_notes_stay(history):
    ours, theirs = refunds("a", 4, task="7", tenant="a"), refunds("b", 4, task="7", tenant="b")
    [bucket] = (await history.report(ours, refunds("asked", 4, input="Hi"))).modes
    await history.review.note(bucket.id, owner="payments")
    twins = refunds("a+", 40, "completed", task="7", tenant="a"), healthy("asked+", input="Hi")

    found = await titles(history, *twins)
    assert found == {"a": "refund: wrong `amount`", "asked": "refund should not have been called"}
    assert [mode.owner for mode in await history.review.modes() if mode.id == bucket.id] == [
        "payments"
    ]
    report = await history.report(theirs)
    assert (report.explained, report.unexplained, report.modes[-1].examples) == (2, 1, ["b"])
    assert "backtrail diff a+ a" in render(report, "text")
    assert (report.tasks[0].repeated, report.tasks[0].flaky) == (2, 2)
    await history.review.rebuild()
    assert await history.review.report() == report

    await history.engine.verdict("a+", False)
    assert (await titles(history))["a"] == bucket.title


async def test_people_outrank_all_and_the_judge_is_marked_and_counted_apart(history):
    engine = history.engine
    review = await history.add(
        refunds("wrong", 4, expected=REFUND),
        broken("crashed"),
        *(refunds(name, 4) for name in ("judged", "joined", "unclear")),
        *(refunds(name, 4, "unknown", imported=True) for name in ("good", "bad")),
        broken("the judge's own", agent=JUDGE_AGENT),
    )
    [mode] = [mode for mode in await review.modes() if "wrong" in mode.title]
    for name in ("wrong", "joined"):
        await engine.verdict(name, False, step=1, mode=mode.id)
    await engine.verdict("crashed", False, cause="The disk was never cleaned")
    for name in ("judged", "joined", "bad"):
        said = {"call_id": "c1", "category": "misread", "cause": name}
        await engine.verdict(name, False, source="judge", **said)
    await engine.verdict("good", True, source="judge")
    await engine.verdict("unclear", None, source="judge")

    report = await review.report()
    assert [(m.title, m.failed_runs, m.judge_runs) for m in report.modes] == [
        (mode.title, 2, 0),
        ("refund: misread", 1, 2),
        ("The disk was never cleaned", 1, 0),
        ("no error was raised; last write was refund", 1, 0),
        ("the disk is full", 0, 0),
    ]
    assert report.modes[0].id == mode.id
    assert "a model's opinion, for 1 run" in render(report, "text")
    assert (report.runs.total, report.runs.unknown, report.failed_without_error) == (7, 2, 4)
    assert list(report.judge.model_dump().values()) == [5, 1, 1, 1, 1, 1, 0, 0]
    for form in ("text", "html", "markdown", "digest"):
        assert "4 of 5 failures explained (1 by a model" in " ".join(render(report, form).split())
    assert [run.id for run in await review.unexplained()] == ["unclear"]
    assert {run.steps for run in await review.runs()} == {1}


async def test_the_queue_offers_one_run_of_each_kind_first(history):
    runs = [refunds(f"refund {n}", n) for n in range(3)]
    runs += [Run(f"idle {n}").end("failed") for n in range(2)]
    queue = await (await history.add(*runs, broken("raised"))).unexplained()
    assert [(run.id[:4], run.alike) for run in queue[:2]] == [("refu", 3), ("idle", 2)]
    assert [run.total for run in queue] == [5] * 5


async def test_the_user_says_which_tools_write(history):
    def reboots(name, host, status):
        run = Run(name, imported=True, task="t").call("post_query", {"q": name})
        return run.call("reboot", {"host": host}).end(status)

    report = await history.report(reboots("bad", "a", "failed"), reboots("good", "b", "completed"))
    assert report.modes[0].title == "post_query: wrong `q`"
    assert "is a guess from their names" in render(report, "text")

    await history.review.configure(agent="support", writes=["reboot"])
    report = await history.review.report()
    assert (report.modes[0].title, report.modes[0].guessed_runs) == ("reboot: wrong `host`", 0)
    assert "a guess" not in render(report, "text")
    comparison = await Debugger(history.engine).diff("bad", "good")
    assert [write.tool for write in comparison.a.writes] == ["reboot"]


async def test_there_is_no_rate_where_only_failures_can_be_known(history):
    traces = [Run(f"t{n}", imported=True).end("unknown") for n in range(3)]
    report = await history.report(*traces, Run("crash", imported=True).end("failed", error("boom")))
    assert (report.runs.failed, report.completion_rate) == (1, None)

    report = await history.report(healthy("live", agent="other"))
    assert [agent.completion_rate for agent in report.agents] == [None, 1]
    assert "under its target" not in render(report, "html")


async def test_tenant_and_metadata_filter_runs_reports_and_queries(history):
    review = await history.add(
        broken("a", tenant="o'neil", metadata={"a/b": 7, "plan": "pro"}),
        broken("b", "timed out", tenant="other", metadata={"plan": "free"}),
    )
    for owner in ({"tenant": "o'neil"}, {"metadata": {"a/b": "7", "plan": "pro"}}):
        assert [run.id for run in await review.runs(**owner)] == ["a"]
        report = await review.report(**owner)
        assert (report.runs.total, report.tool_calls, len(report.modes)) == (1, 1, 1)
    tables = " UNION ".join(
        f"SELECT run_id FROM {t}" for t in ("runs", "calls", "failures", "events")
    )
    query = f"SELECT run_id, (SELECT list(tenant) FROM runs) AS tenants FROM ({tables})"
    assert await review.sql(query, tenant="other") == [{"run_id": "b", "tenants": ["other"]}]


async def test_a_note_on_a_finding_stays_with_it_when_the_finding_no_longer_holds(history):
    review = await history.add(
        Run("idle", task="7").end("failed"), refunds("paid", 4, "completed", task="7")
    )
    [found] = await review.modes()
    await review.note(found.id, cause="the prompt forbids refunds")

    await history.add(Run("idle too", task="7").end())
    [bucket] = await review.modes()
    assert (bucket.title, bucket.cause) == ("no error was raised; nothing was written", "")

    await append(history.log, "idle too", [Verdict(at=0, passed=False)])
    [again] = await review.modes()
    assert (again.id, again.cause) == (found.id, "the prompt forbids refunds")


async def test_what_is_harmless_is_learned_again_as_successes_and_tools_change(history):
    wanted = [ExpectedCall(name="ledger")]
    assert await titles(history, Run("a", expected=wanted).end("failed")) == {
        "a": "ledger was never called"
    }
    await history.add(Run("b", expected=wanted).end())
    assert "nothing was written" in (await titles(history))["a"]
    await append(history.log, "b", [Verdict(at=0, passed=False)])
    assert (await titles(history))["a"] == "ledger was never called"
    # A run that is still open shows that the tool only reads.
    assert "nothing was written" in (await titles(history, Run("c").call("ledger")))["a"]
