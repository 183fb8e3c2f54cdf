"""One demo serves all these tests. Those that pay a refund come last."""

import asyncio
import json
import random
import shlex
import subprocess
import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import httpx
import pytest

from backtrail import Engine, Review, ToolContext
from backtrail.demo import fixed, support
from backtrail.demo.model import scripted_model
from backtrail.demo.server import serving
from backtrail.demo.shop import Shop
from backtrail.demo.story import Outcome, play
from backtrail.demo.tickets import FORGOTTEN, make_tickets
from backtrail.engine.nats.kv import NatsKeyValue
from backtrail.events import Notice, Observation, Verdict
from support.in_process import command
from support.played_demo import PLANTED

TICKETS = make_tickets()


@pytest.fixture
async def engine(demo_home):
    async with Engine(demo_home) as engine:
        yield engine


def mode_of(demo, kind):
    [mode] = [mode for mode in demo.report["modes"] if mode["kind"] == kind]
    return mode


def test_it_keeps_to_a_home_of_its_own(demo):
    home = Path(demo.about["home"])
    assert home == demo.folder / "backtrail-demo-2"
    assert not (demo.folder / "my-home").exists()
    assert {name: (demo.folder / name).read_text() for name in PLANTED} == PLANTED
    assert (home / "support.py").read_text() == Path(support.__file__).read_text()


def test_it_says_that_the_model_is_scripted(demo):
    assert "model is scripted" in demo.stderr
    assert "model is scripted" in Path(demo.about["file"]).read_text()


def test_the_report_tells_the_story(demo):
    report = demo.report
    assert report["period"]["label"] == f"{datetime.now(UTC) - timedelta(weeks=1):%G-W%V}"
    assert sum(mode["failed_runs"] for mode in report["modes"]) == report["runs"]["failed"]
    assert {task["topic"]: task["count"] for task in report["act_today"]} == {
        "in_doubt": 1,
        "approval": 2,
    }

    renamed = mode_of(demo, "bad_output")
    assert (renamed["id"], renamed["status"]) == (demo.about["renamed_mode"], "new")
    assert renamed["failed_runs"] == sum(ticket.topic.new_api for ticket in TICKETS)
    assert any("total" in evidence["text"] for evidence in renamed["evidence"])

    throttled = mode_of(demo, "rate_limit")
    assert throttled["recovered_runs"] > throttled["failed_runs"] > 0
    assert mode_of(demo, "loop")["failed_runs"] > 0
    assert report["runs"]["degraded"] > 0
    assert report["agents"][0]["cost"] > 0

    fixes = {mode["kind"]: mode for mode in report["fixes"]}
    assert fixes["not_found"]["status"] == "resolved"
    assert fixes["not_found"]["resolution"]["runs_since"] > 100
    assert fixes["check_failed"]["status"] == "regressed"
    assert fixes["check_failed"]["resolution"]["regressed_in"] == "1.4"


def test_the_counts_that_hang_on_timing_are_always_these(demo):
    report = demo.report
    assert (report["tool_calls"], report["tool_errors"], report["runs"]["degraded"]) == (
        412,
        99,
        12,
    )


@pytest.mark.sweep
async def test_a_machine_that_stalls_gives_the_same_report(demo, home, monkeypatch):
    dice, look_up, put = random.Random(1), Shop.look_up, NatsKeyValue.put
    long_stall = [2.5]

    def slow_shop(*arguments):
        time.sleep(long_stall.pop() if long_stall else dice.choice([0, 0, 0, 0.02]))
        return look_up(*arguments)

    async def slow_store(*arguments):
        await asyncio.sleep(0.2)
        return await put(*arguments)

    monkeypatch.setattr(Shop, "look_up", slow_shop)
    monkeypatch.setattr(NatsKeyValue, "put", slow_store)
    today = date.fromisoformat(demo.report["period"]["until"][:10])
    outcome = await play(home, today, lambda *_: None)
    assert outcome.report.model_dump(mode="json") | {"demo": demo.about} == demo.report
    assert (outcome.payments, outcome.eval) == (demo.about["payments"], demo.about["eval"])


def test_without_json_it_prints_the_report_and_the_commands(demo, demo_home, tmp_path, monkeypatch):
    async def already_played(*_):
        async with Engine(demo_home) as engine:
            report = await Review(engine).report(week="last")
        known = {name: demo.about.get(name) for name in Outcome.__annotations__}
        return Outcome(**known | {"report": report, "open_approval": ("t-1", "c2-1")})

    monkeypatch.setattr("backtrail.demo.story.play", already_played)
    monkeypatch.chdir(tmp_path)

    printed = command(tmp_path, "demo", "-o", "week.md").stdout

    for shown in demo.about["renamed_mode"], "Orders paid twice: 0", "backtrail serve":
        assert shown in printed
    assert "8 fixed, 20 still passing." in printed
    assert "This is a demo" in (tmp_path / "week.md").read_text()


async def test_the_log_shows_each_feature_and_agrees_with_the_ledger(demo, engine):
    logs = await asyncio.gather(*(engine.events(ticket.id) for ticket in TICKETS))
    events = [event for log in logs for event in log]
    results = [event for event in events if isinstance(event, Observation)]
    assert {"fallback", "key", "reconcile", "person"} <= {seen.source for seen in results}
    assert {"BreakerOpen", "Rejected"} <= {seen.error.type for seen in results if seen.error}
    assert [seen.error.status for seen in results if seen.error].count(504) >= 2
    assert {event.topic for event in events if isinstance(event, Notice)} == {"loop", "lean_mode"}
    assert {e.passed for e in events if type(e) is Verdict and e.by == "customer"} == {True, False}
    assert {httpx.URL(sent.url).netloc for s in results for sent in s.exchanges} == {b"shop.test"}

    in_log = Counter(
        seen.output["order_id"]
        for seen in results
        if seen.tool == "refund" and seen.final and not seen.error and seen.source != "key"
    )
    assert in_log == Counter(payment["order_id"] for payment in Shop(engine.home).payments())
    assert set(in_log.values()) == {1}


async def test_the_killed_run_resumes_and_does_not_pay_again(demo, engine):
    events = await engine.events(demo.about["killed_run"])
    processes = {event.worker.partition(".")[0] for event in events if event.type == "run.claimed"}
    lost, settled = [e for e in events if isinstance(e, Observation) and e.tool == "refund"]
    assert (len(processes), lost.error.type, settled.source) == (2, "WorkerLost", "reconcile")
    assert [event.type for event in events].count("intent") == 1
    assert (await engine.load(demo.about["killed_run"])).status == "completed"


async def test_an_exchange_with_no_courier_is_undone_and_refunded(demo, engine):
    child = await engine.load(demo.about["undone_run"])
    [released] = child.undo.observations
    assert (child.status, released.output["reserved"]) == ("failed", False)
    assert "I have refunded" in (await engine.load(child.parent.run_id)).output
    assert len(await Review(engine).runs(agent="exchanges", status="completed")) == 6


async def test_the_fixed_tool_reads_the_recorded_reply_offline(demo, engine):
    [step] = (await engine.load(demo.about["renamed_run"])).steps
    [recorded] = step.observations[0].exchanges

    def answer(request):
        assert str(request.url) == recorded.url
        return httpx.Response(recorded.status, text=recorded.response_body)

    ctx = ToolContext(transport=httpx.MockTransport(answer))
    with pytest.raises(ValueError, match="amount"):
        await support.lookup_order(ctx, **step.actions[0].args)
    order = await fixed.lookup_order(ctx, **step.actions[0].args)
    assert order.amount == json.loads(recorded.response_body)["total"]
    assert fixed.agent.definition == support.agent.definition


async def test_the_model_gives_the_same_reply_to_the_same_run(demo, engine):
    for summary in await Review(engine).runs(agent="support", status="completed", limit=20):
        run = await engine.load(summary.id)
        reply = scripted_model(run)
        assert (reply.answer, reply.usage) == (run.output, run.said[-1].usage)


async def test_the_fixed_agent_finishes_a_half_paid_ticket_with_no_second_payment(demo, engine):
    ticket = next(t for t in TICKETS if t.topic.new_api and len(t.orders) == 2)
    shop, wanted = Shop(engine.home), [order.id for order in ticket.orders]

    def paid():
        return [each["order_id"] for each in shop.payments() if each["order_id"] in wanted]

    assert paid() == wanted[:1]
    with serving(shop):
        run = await engine.run(fixed.agent, ticket.text, id="again")
    assert (run.status, paid()) == ("completed", wanted)


async def test_the_commands_to_try_work(demo, engine, monkeypatch):
    monkeypatch.chdir(engine.home.parent)
    *lines, serve = (line.replace(str(demo.folder), str(Path.cwd())) for line in demo.about["next"])
    set_up = [line for line in lines if not line.startswith("backtrail ")]
    printed = ""
    for line in lines[len(set_up) :]:
        if "demo shop" in line:
            script = ["sh", "-ec", "\n".join([*set_up, line])]
            await asyncio.to_thread(subprocess.run, script, env=demo.env, check=True)
        else:
            done = command(engine.home, *shlex.split(line)[1:])
            assert done.exit_code == 0, f"{line}\n{done.output}{done.exception}"
            printed += done.stdout

    assert serve == "backtrail serve"
    for shown in "undo_reserve_item", "the fault is still there", "It fails today":
        assert shown in printed
    approved = next(ticket for ticket in TICKETS if ticket.topic is FORGOTTEN)
    assert (await engine.load(approved.id)).status == "completed"
    assert Shop(engine.home).payments()[-1]["order_id"] == approved.orders[0].id
