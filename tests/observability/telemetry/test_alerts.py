import asyncio
import json
import logging
from contextlib import aclosing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from backtrail import Agent, Breaker, Call, Retry, Review, ToolError, register_secret, tool
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput, ServerError
from backtrail.observability.telemetry.alerts import trends, watch
from backtrail.observability.telemetry.alerts.webhook import Alert, Webhook
from backtrail.observability.telemetry.alerts.weekly import Schedule
from backtrail.observability.telemetry.process_usage import Footprint
from backtrail.observability.telemetry.settings import read_settings
from support.agents import Clock, scripted
from support.waiting import eventually


@tool(timeout=0.01)
async def refund() -> None:
    """Never answers."""
    await asyncio.sleep(5)


@pytest.fixture
def without_review(monkeypatch):
    monkeypatch.setattr(watch, "_is_trouble", lambda change: False)


@pytest.mark.usefixtures("without_review")
async def test_each_write_in_doubt_is_told_through_an_outage_and_a_cooldown(observed, webhook):
    agent, clock = scripted(Call("refund", {}), tools=[refund]), Clock()

    def told():
        alerts = webhook.messages("write_in_doubt")
        return [[write["run_id"] for write in alert["details"]["writes"]] for alert in alerts]

    webhook.status = 503
    async with observed(clock=clock) as engine:
        await engine.run(agent, "go", id="first")
    webhook.status = 200
    async with observed(clock=clock):
        pass
    async with observed(clock=clock) as engine:
        await engine.run(agent, "go", id="second")
        await engine.run(agent, "go", id="settled")
    assert told() == [["first"]]
    async with observed(clock=clock) as engine:
        await engine.resolve("settled", "c1-1", happened=True)
        clock.now += 3601
    assert told() == [["first"], ["second"]]


@pytest.mark.usefixtures("without_review")
async def test_a_breaker_a_burst_and_a_slow_tool_are_each_told_once(observed, webhook):
    clock = Clock()

    @tool(effect="read", breaker=Breaker(failures=1), on={"unavailable": Retry(1)})
    async def carrier() -> None:
        """Always down."""
        raise ToolError("down", kind="unavailable")

    @tool(effect="read")
    async def search(seconds: float) -> None:
        """Takes its time."""
        clock.now += seconds

    async with observed(clock=clock) as engine, observed(clock=clock):
        await engine.run(scripted(Call("carrier", {}), tools=[carrier]), "go")
    for seconds in 0.1, 2, 2:
        async with observed(clock=clock) as engine:
            for _ in range(trends.SLOW_CALLS):
                await engine.run(scripted(Call("search", {"seconds": seconds}), tools=[search]), 1)
    async with observed(clock=clock) as engine:
        for _ in range(16):
            clock.now += 15
            await engine.run(Agent("broken", lambda run: 1 / 0), "go")
    types = [message["type"] for message in webhook.messages()]
    assert types == ["breaker_open", "slow_tool", "failure_burst"]


async def test_modes_and_completion_with_a_secret_kept_out(observed, process, webhook):
    register_secret("alert_key", secret := "alert-secret-9921")
    clock = Clock()

    def failing(message):
        def model(run):
            raise RuntimeError(message)

        return Agent("support", model)

    agent = failing(f"ledger rejected {secret}")
    async with process(clock=clock) as engine:
        await engine.run(failing("an old and different trouble"), "go")
    clock.now += 60
    async with observed(clock=clock) as engine:
        for _ in range(20):
            await engine.run(agent, "go")
    [new] = webhook.messages("new_mode")
    assert "ledger rejected" in new["text"]
    async with observed(clock=clock) as engine:
        await Review(engine, clock=clock).resolve(new["details"]["mode"])
        clock.now += 60
        await engine.run(agent, "go")
    types = sorted(message["type"] for message in webhook.messages())
    assert types == ["completion_under_target", "new_mode", "regressed_mode"]
    assert secret.encode() not in b"".join(webhook.bodies())


async def test_the_weekly_report_goes_once_from_three_processes(observed, webhook, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_ALERT_INTERVAL", "0.1")
    clock = Clock()
    clock.now = datetime(2027, 1, 8, 8, tzinfo=UTC).timestamp()
    async with observed(True, clock=clock) as engine, observed(True, clock=clock):
        await engine.run(scripted(), "go")
        await asyncio.sleep(0.15)
        assert webhook.tries == 0
        clock.now += 3600
        await eventually(webhook.messages)
    async with observed(True, clock=clock):
        await asyncio.sleep(0.15)
    [message] = webhook.messages()
    assert "2027-W01" in message["text"]
    assert message["details"]["report"]["runs"]["completed"] == 1


def test_the_schedule_keeps_its_hour_across_a_clock_change():
    berlin = ZoneInfo("Europe/Berlin")
    now = datetime(2027, 4, 2, 8, 59, tzinfo=berlin).timestamp()
    assert Schedule.parse("Friday 9:00").latest(now, berlin).isoformat() == (
        "2027-03-26T09:00:00+01:00"
    )
    assert Schedule.parse("off") is None
    with pytest.raises(InvalidInput, match="fri 09:00"):
        Schedule.parse("0 9 * * 5")


@pytest.mark.parametrize(
    ("samples", "grows"),
    [
        (range(100, 700, 20), True),
        ([100] * 15 + [900] * 15, False),
        ([100, 900] * 15, False),
        (range(5000, 5300, 10), False),
        (range(100, 700, 100), False),
    ],
    ids=["leak", "step", "peaks", "drift", "too soon"],
)
def test_growth(samples, grows):
    assert bool(trends.growth(list(samples), least=100)) is grows


def test_failures_in_one_minute_or_among_many_successes_are_no_burst():
    spike, diluted = {}, {}
    assert not any(trends.burst(spike, 30, True) for _ in range(100))
    assert not any(trends.burst(diluted, second, second % 5 == 4) for second in range(600))


async def test_a_growing_process_is_told(webhook, monkeypatch):
    samples = (Footprint(n * 10 * 2**20, n) for n in range(100))
    monkeypatch.setattr(watch, "footprint", lambda: next(samples))
    async with aclosing(Webhook(Backend(), read_settings())) as hook:
        growth = watch._LeakCheck(hook)
        for _ in range(40):
            await growth.sample()
    assert [m["type"] for m in webhook.messages()] == ["memory_growing", "children_growing"]


@pytest.mark.parametrize("format", ["generic", "slack", "wecom"])
async def test_text_stays_text_and_the_address_stays_secret(format, webhook, monkeypatch, caplog):
    monkeypatch.setenv("BACKTRAIL_ALERT_FORMAT", format)
    caplog.set_level(logging.INFO)
    webhook.reply = b'{"errcode": 0}'
    hostile = (
        "<!channel> <@U1> @all [x](http://a.test) &lt;!here&gt; \x1b[2J" + ("\n" + "字" * 300) * 5
    )
    async with aclosing(Webhook(Backend(), read_settings())) as hook:
        assert await hook.send(Alert("new_mode", "m", hostile))
    [message] = webhook.messages()
    text = message["text"]["content"] if format == "wecom" else message["text"]
    assert "channel" in text
    assert not any(mark in text for mark in ("<", "@all", "](", "://", "\x1b"))
    assert format != "slack" or "&lt;" not in text
    assert format != "wecom" or len(text.encode()) <= 2048
    assert "hush" not in caplog.text


async def test_a_refusal_is_not_taken_for_delivery(webhook, monkeypatch, caplog):
    monkeypatch.setenv("BACKTRAIL_ALERT_FORMAT", "wecom")
    webhook.reply = b'{"errcode": 45009}'
    async with aclosing(Webhook(Backend(), read_settings())) as hook:
        with pytest.raises(ServerError, match="45009"):
            await hook.send(Alert("test", "", "again later"))
        webhook.reply = b"<html>Sign in</html>"
        with pytest.raises(ServerError, match="as WeCom does"):
            await hook.send(Alert("test", "", "again later"))
        webhook.status = 400
        await hook.send(Alert("test", "", "never"))
    assert "This alert is dropped" in caplog.text


def test_the_test_command(cli, webhook):
    assert json.loads(cli("alerts", "test", "--json").stdout) == {"sent": True}
    assert len(webhook.messages("test")) == 1
