import asyncio
from contextlib import AsyncExitStack

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from backtrail import Agent, Breaker, Call, Reply, Retry, ToolError, Usage, tool
from backtrail.engine.runtime.cursors import Cursor
from backtrail.observability.telemetry.attach import attach
from backtrail.observability.telemetry.metrics import catalog
from backtrail.observability.telemetry.metrics.counting import MOST_NAMES, OTHER, UNKNOWN_TOOL
from backtrail.observability.telemetry.metrics.meter import Meter
from support.agents import scripted
from support.receivers import attributes_of
from support.waiting import eventually


@tool(effect="read", breaker=Breaker(failures=1), on={"unavailable": Retry(3, backoff=0.001)})
async def carrier() -> None:
    """Always down."""
    raise ToolError("down", kind="unavailable")


@tool(approve=True, timeout=0.01)
async def refund() -> None:
    """Never answers."""
    await asyncio.sleep(5)


async def read(engine):
    async with Cursor(engine.backend, "m") as cursor:
        meter = Meter(engine, cursor)
        await cursor.catch_up(meter.handle)
        await meter.handle([])
        return meter.readings


def nonzero(series):
    return {labels: numbers[-1] for labels, numbers in series.items() if numbers[-1]}


async def test_counts_follow_the_log(process):
    usage = Usage(input_tokens=10, output_tokens=3)
    priced = Agent("a", lambda _: Reply(answer=1, model="m", usage=usage, cost=0.25))
    async with process() as engine:
        for _ in range(2):
            await engine.run(priced, "go")
            await read(engine)
        await engine.run(scripted(Call("carrier", {}), tools=[carrier], name="b"), "go")
        await engine.run(scripted(name="b", checks=[lambda run: False]), "go")
        found = await read(engine)
    assert nonzero(found[catalog.RUNS]) == {
        ("a", "completed"): 2,
        ("b", "completed"): 1,
        ("b", "failed"): 1,
    }
    assert nonzero(found[catalog.TOKENS]) == {("m", "input"): 20, ("m", "output"): 6}
    assert nonzero(found[catalog.COST]) == {("a",): 0.5}
    assert nonzero(found[catalog.ERRORS]) == {("carrier", "unavailable"): 3}
    assert nonzero(found[catalog.RETRIES]) == {("carrier",): 2}
    assert sum(found[catalog.TOOL_TIME]["carrier",][:-1]) == 3
    assert nonzero(found[catalog.BREAKER]) == {("carrier",): 1}


async def test_gauges_rise_and_fall_across_processes(process):
    agent = scripted(Call("refund", {}), tools=[refund], name="a")

    async def gauges():
        found = await read(engine)
        return [nonzero(found[m]) for m in (catalog.OPEN, catalog.WAITING, catalog.IN_DOUBT)]

    async with process() as engine:
        await engine.run(agent, "go", id="r")
        assert await gauges() == [{("a",): 1}, {("a", "approval"): 1}, {}]
        await engine.approve("r", "c1-1")
        await engine.run(agent, id="r")
        assert await gauges() == [{("a",): 1}, {("a", "in_doubt"): 1}, {("a",): 1}]
        await engine.resolve("r", "c1-1", happened=True)
        await engine.run(agent, id="r")
        assert await gauges() == [{}, {}, {}]


async def test_labels_are_bounded(process):
    async with process() as engine:
        for n in range(MOST_NAMES["agent"] + 5):
            await engine.run(scripted(Call(f"made_up_{n}", {}), name=f"agent{n}"), "go")
        found = await read(engine)
    assert len(found[catalog.STARTED]) == MOST_NAMES["agent"] + 1
    assert found[catalog.STARTED][OTHER,] == [5]
    assert {name for name, _ in found[catalog.ERRORS]} == {UNKNOWN_TOOL}


async def completed(*hosts):
    async with httpx.AsyncClient() as client:
        pages = [(await client.get(host.metrics_url)).text for host in hosts]
    return [
        sample.value
        for page in pages
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == "backtrail_runs_total" and sample.labels["outcome"] == "completed"
    ]


async def test_of_two_endpoints_one_serves_the_totals_and_the_other_goes_on(process, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_METRICS_PORT", "0")
    async with process() as engine, AsyncExitStack() as first_stack:
        await engine.run(scripted(), "go")
        first = await first_stack.enter_async_context(attach(engine, resident=True))
        await eventually(lambda: completed(first))
        async with attach(engine, resident=True) as second:
            assert second.metrics_url.startswith("http://127.0.0.1:")
            assert await completed(first, second) == [1]
            await first_stack.aclose()
            await engine.run(scripted(), "go")
            assert await eventually(lambda: completed(second)) == [2]


async def test_scripts_send_one_series_over_otlp(observed, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{receiver.url}/v1/metrics")
    sent = []
    for _ in range(2):
        async with observed() as engine:
            await engine.run(scripted(), "go")
        export = receiver.metric_exports[-1]
        metrics = {metric.name: metric for metric in export.scope_metrics[0].metrics}
        [point] = metrics["backtrail.runs.started"].sum.data_points
        [spread] = metrics["backtrail.model.duration"].histogram.data_points
        series = attributes_of(export.resource), point.start_time_unix_nano
        sent.append((series, point.as_double, spread.count))
    assert sent == [(series, 1, 1), (series, 2, 2)]


async def test_a_bad_setting_is_named(observed, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_METRICS_PORT", "many")
    with pytest.raises(ValueError, match="BACKTRAIL_METRICS_PORT: "):
        async with observed():
            pass
