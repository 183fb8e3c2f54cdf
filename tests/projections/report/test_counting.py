from backtrail.events import (
    Approved,
    Intent,
    LateResult,
    Notice,
    RunStarted,
    Suspended,
    Then,
    Thought,
    Usage,
    Wait,
)
from support.history import FRIDAY, HOUR, MONDAY, STEP_LIMIT, WEEK, Run, broken, error, healthy

RETRY, SETTLE = Then(do="retry"), Then(do="settle")
BUSY = error("too many requests", "rate_limit")
DOUBT = error("no answer", "timeout")


class ForkStarted(RunStarted):
    fork: dict


def retried(run_id):
    return Run(run_id).ask("lookup").observe(error=BUSY, final=False, then=RETRY).observe(attempt=2)


def in_doubt(run_id):
    run = Run(run_id).ask("refund", effect="write").add(Intent, call_id="c1", tool="refund")
    return run.observe(error=DOUBT, final=False, then=SETTLE)


async def test_failed_tasks_are_counted_once_and_recovered_ones_apart(history):
    report = await history.report(
        *(healthy(f"fine{n}") for n in range(119)),
        *(retried(f"retried{n}").end() for n in range(16)),
        *(broken(f"raised{n}") for n in range(19)),
        *(retried(f"both{n}").fail("pay", "card declined").give_up() for n in range(38)),
        *(healthy(f"wrong{n}").verdict(False) for n in range(8)),
    )
    runs = report.runs
    assert (runs.total, runs.completed, runs.failed, runs.recovered) == (200, 135, 65, 16)
    assert [(m.failed_runs, m.recovered_runs, m.occurrences) for m in report.modes] == [
        (38, 0, 38),
        (19, 0, 19),
        (8, 0, 8),
        (0, 16, 54),
    ]
    assert (report.failed_without_error, report.tool_errors) == (8, 111)


async def test_what_is_and_is_not_a_tool_error(history):
    def closed(name, layer="flow"):
        refusal = error(name, "business_rule", layer, type=name)
        return Run(name).ask("refund").observe(error=refusal, source="engine").end()

    asked = Run("asked").ask("ask_person").observe(final=False, then=Then(do="ask"))
    fallback = Run("fallback").ask("lookup").observe(error=BUSY, final=False, then=RETRY)
    report = await history.report(
        *map(closed, ("Rejected", "Skipped", "Stopped")),
        closed("UnknownTool", "thought"),
        asked.observe(source="person").end(),
        in_doubt("settled").observe(error=DOUBT, source="reconcile", happened=False).end(),
        fallback.observe(attempt=2, source="fallback").end(),
    )
    erring = {run.id for run in await history.review.runs() if run.tool_errors}
    assert erring == {"UnknownTool", "settled", "fallback"}
    assert (report.tool_calls, report.tool_errors) == (7, 3)
    assert (report.runs.recovered, report.runs.degraded, report.runs.asked_person) == (2, 1, 1)


async def test_the_primary_mode_names_the_one_fix(history):
    def wandering(run):
        for n in range(5):
            run.call("search", {"page": n})
        return run

    overloaded = error("the model is overloaded", "unavailable", "thought")
    expected = {
        wandering(Run("stuck on it"))
        .fail("pay", "card declined")
        .end("failed", STEP_LIMIT): "card",
        wandering(Run("long past it").fail("pay", "card declined")).end(
            "failed", STEP_LIMIT
        ): "limit",
        retried("just gave up").give_up(): "gave up after lookup",
        Run("model").add(Thought, error=overloaded).end("failed", overloaded): "overloaded",
        retried("lied").end().verdict(False, "honest").verdict(True): "check honest",
        Run("unmet").fail("pay", "card declined").end().verdict(False, "honest"): "card",
        retried("wrong").call("refund", effect="write").end().verdict(False): "write was refund",
    }
    review = await history.add(*expected)
    modes = {mode.id: mode for mode in await review.modes()}
    primary = {run.id: modes[run.mode_id] for run in await review.runs()}
    for run, words in expected.items():
        assert words in primary[run.id].title, run.id
    assert primary["model"].occurrences == 1
    assert not any(mode.guessed_runs for mode in modes.values())


async def test_imported_runs_are_grouped_by_a_marked_guess(history):
    def imported(name, *calls):
        run = Run(name, imported=True)
        for tool, output in calls:
            run.call(tool, output=output)
        return run.end("failed")

    edits = [call for n in range(3) for call in (("get_tests", "1 failed"), ("read_file", n))]
    expected = {
        imported("loop", *[("get_order", "x"), ("get_user", "y")] * 3): "repeated get_order",
        imported("polled", *[("get_job", 1)] * 4, ("get_job", 2)): "nothing was written",
        imported("polling", *[("get_job", {"state": "pending"})] * 5): "nothing was written",
        imported("working", *edits): "nothing was written",
        imported("wrote", ("bookFlight", 1), ("get_refund", 2)): "last write was bookFlight",
        imported("passed on", ("transfer_to_human", 1)): "handed over",
    }
    past_it = Run("past it", imported=True).fail("pay", "card declined").call("pay").end("failed")
    review = await history.add(*expected, past_it)
    modes = {mode.id: mode for mode in await review.modes()}
    primary = {run.id: modes[run.mode_id] for run in await review.runs()}
    for run, words in expected.items():
        assert words in primary[run.id].title, run.id
        assert primary[run.id].silent
    assert primary["wrote"].guessed_runs == primary["past it"].guessed_runs == 1
    assert "card declined" in primary["past it"].title


async def test_outcomes_and_forks(history):
    fork = broken("fork")
    fork.events[0] = ForkStarted(at=MONDAY, agent="support", fork={"run": "a"})
    report = await history.report(
        broken("overruled").verdict(False).verdict(True),
        healthy("fixed check").verdict(False, "polite").verdict(True, "polite"),
        Run("ungraded", imported=True).end("unknown"),
        Run("cancelled").end("cancelled"),
        Run("running").ask("lookup"),
        fork,
    )
    assert report.runs.model_dump(exclude_defaults=True) == {
        "total": 5,
        "completed": 2,
        "unknown": 1,
        "cancelled": 1,
        "open": 1,
        "recovered": 1,
    }
    assert (report.completion_rate, report.tool_errors) == (1, 1)


async def test_act_today_lists_what_waits_for_a_person(history):
    def gated(name, at):
        wait = Wait(reason="approval", call_id="c1")
        return Run(name, at).ask("refund", effect="write").add(Suspended, waits=[wait])

    denied = in_doubt("paid twice").observe(error=DOUBT, source="person", happened=False)
    late = {"call_id": "c1", "tool": "refund"}
    report = await history.report(
        in_doubt("doubt").add(Suspended, waits=[Wait(reason="in_doubt", call_id="c1")]),
        denied.end().add(LateResult, **late),
        in_doubt("agreed").observe(source="person").end().add(LateResult, **late),
        Run("killed").ask("refund", effect="write").add(Intent, **late),
        gated("old", MONDAY - 3 * WEEK),
        gated("fresh", FRIDAY - HOUR),
        gated("answered", MONDAY).add(Approved, call_id="c1"),
        Run("loud").add(Notice, topic="alert", text="auth failed").end(),
    )
    assert {task.topic: [item.run_id for item in task.items] for task in report.act_today} == {
        "contradicted": ["paid twice"],
        "in_doubt": ["doubt"],
        "unanswered": ["killed"],
        "approval": ["old"],
        "alert": ["loud"],
    }
    waiting = await history.review.runs(status="waiting")
    assert {run.id for run in waiting} == {"doubt", "old", "fresh"}


async def test_cost_value_and_drift_for_each_agent(history):
    def priced(name, seconds, at):
        run = Run(name, at).ask("lookup", cost=0.75, usage=Usage(input_tokens=9))
        return run.observe(seconds=seconds, fee=0.25)

    await history.review.configure(human_cost=2)
    await history.review.configure(agent="support", target=0.7)
    report = await history.report(
        *(priced(f"old{n}", 0.1, MONDAY - HOUR).end() for n in range(40)),
        *(
            priced(f"new{n}", 0.5, MONDAY).end("completed" if n % 4 else "failed")
            for n in range(40)
        ),
        Run("unpriced", agent="other").ask("lookup", usage=Usage(input_tokens=9)).end(),
    )
    support, other = report.agents
    assert (support.completion_rate, support.previous_completion_rate) == (0.75, 1)
    assert (support.target, other.target) == (0.7, 0.92)
    assert (support.cost_per_completed, support.net_value) == (40 / 30, 30 * 2 - 40)
    assert support.too_costly
    assert (other.cost, other.net_value, other.unpriced_runs) == (None, None, 1)
    [lookup] = support.tools
    assert (lookup.previous_p50_seconds, lookup.p95_seconds, lookup.drifted) == (0.1, 0.5, True)


async def test_checks_and_verdicts_raise_no_error_and_give_their_reasons(history):
    report = await history.report(
        *(healthy(f"lie{n}").verdict(False, "honest", "promised a refund") for n in range(2)),
        healthy("wrong").verdict(False, reason="I wanted a new one"),
    )
    check, verdict = report.modes
    assert report.failed_without_error == 3
    assert check.title == "check honest failed: promised a refund"
    assert [(reason.text, reason.runs) for reason in verdict.reasons] == [("I wanted a new one", 1)]


async def test_what_stands_beside_failed_runs_is_of_those_runs(history):
    report = await history.report(
        *(healthy(f"idle{n}").verdict(False, "paid", "no payment was tried") for n in range(2)),
        *(broken(f"b{n}", agent="other").verdict(False, "paid", "refused") for n in range(3)),
    )
    _, check = report.modes
    assert (check.failed_runs, check.runs, check.failed_agents) == (2, 5, ["support"])
    assert [(reason.text, reason.runs) for reason in check.reasons] == [("no payment was tried", 2)]
    assert check.title == "check paid failed: no payment was tried"
    assert sorted(check.examples) == ["idle0", "idle1"]


async def test_a_mode_that_failed_no_run_quotes_all_that_had_it(history):
    _, check = (await history.report(broken("b").verdict(False, "paid", "refused"))).modes
    assert (check.failed_runs, check.examples, check.reasons[0].text) == (0, ["b"], "refused")
