"""Late, repeated and out-of-order spans."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail import Agent, Engine, Reply, Retention, Review, register_secret
from backtrail.engine.importers.span_buffer import erase
from backtrail.engine.log import catalog
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.observability.otlp_intake.intake import PATIENCE_SECONDS, Intake
from backtrail.observability.otlp_intake.merging import news
from backtrail.observability.otlp_intake.wire import JSON, PROTOBUF, read_export
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState

EPOCH = 1_798_000_000


def span(id, start, end, operation, error="", parent="a", **attributes):
    attributes = {f"gen_ai.{key.replace('__', '.')}": value for key, value in attributes.items()}
    return {
        "traceId": "f1",
        "spanId": id,
        "parentSpanId": "" if id == "a" else parent,
        "name": operation,
        "startTimeUnixNano": str(int((EPOCH + start) * 1e9)),
        "endTimeUnixNano": str(int((EPOCH + end) * 1e9)),
        "attributes": attributes | {"gen_ai.operation.name": operation},
        "status": {"code": 2, "message": error} if error else {},
    }


def trace(error=""):
    return [
        span("b", 1, 2, "chat", usage__input_tokens=100),
        span("c", 2.1, 3, "execute_tool", "order 7 was not found", tool__name="lookup"),
        span("d", 2.2, 3.5, "execute_tool", tool__name="lookup"),
        span("e", 4, 5, "chat", "overloaded"),
        span("f", 6, 7, "chat", usage__input_tokens=200),
        span("1", 5.9, 7.1, "chat", usage__input_tokens=200),  # wraps "f"
        span("a", 0, 8, "invoke_agent", error, agent__name="shop"),
    ]


def body(*spans):
    spans = [each | {"parentSpanId": "1"} if each["spanId"] == "f" else each for each in spans]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


@given(
    order=st.permutations(range(7)),
    repeats=st.lists(st.integers(0, 6), max_size=6),
    sizes=st.lists(st.integers(1, 4), min_size=13, max_size=13),
    error=st.sampled_from(["", "gave up"]),
)
def test_counts_do_not_depend_on_how_spans_arrive(order, repeats, sizes, error):
    coming, events = [trace(error)[index] for index in (*order, *repeats)], []
    for size in sizes:
        batch, coming = coming[:size], coming[size:]
        if batch:
            events += news(events, read_export(body(*batch), JSON).arrivals)
    run = fold(RunState("f1"), events)
    failures = sorted(seen.error is not None for step in run.steps for seen in step.observations)
    assert failures == [False, True]
    assert sum(event.type == "thought" and event.error is not None for event in events) == 1
    assert run.usage.input_tokens == 300
    assert run.status == ("failed" if error else "unknown")
    assert news(events, read_export(body(*trace(error)), JSON).arrivals) == []


@pytest.fixture
async def receiver(tmp_path):
    """`send` restarts the intake each time, and lets some seconds pass."""
    now = [EPOCH + 10.0]
    async with Engine(tmp_path, clock=lambda: now[0], backend=Backend()) as engine:

        async def send(*spans, then=5):
            reply = await Intake(engine).receive(body(*spans), JSON)
            now[0] += then
            await Intake(engine).store_due()
            return json.loads(reply)

        yield engine, send


async def test_a_trace_waits_for_its_root_and_takes_late_spans(receiver):
    engine, send = receiver
    first, late, *rest, root = trace()
    await send(first, *rest, then=60)
    with pytest.raises(RunNotFound):
        await engine.load("f1")
    await send(root, first)
    assert (await engine.load("f1")).agent == "shop"
    await send(late, root)
    await send(late)
    report = await Review(engine).report(all=True)
    assert (report.runs.total, report.tool_calls, report.tool_errors) == (1, 2, 1)
    assert b"lookup" not in (engine.home / "spans.sqlite").read_bytes()


async def test_a_trace_whose_root_never_comes_is_stored_in_the_end(receiver):
    engine, send = receiver
    await send(*trace()[:2])
    await send(then=PATIENCE_SECONDS)
    assert len((await engine.load("f1")).steps) == 1


async def test_a_parent_in_another_service_is_not_waited_for(receiver):
    engine, send = receiver
    await send(trace()[-1] | {"parentSpanId": "99", "flags": 0x301})
    assert (await engine.load("f1")).agent == "shop"


async def test_other_traffic_and_our_own_traces_make_no_run(receiver):
    engine, send = receiver
    own = trace()[1] | {"attributes": {"gen_ai.tool.name": "x", "backtrail.run.id": "r1"}}
    await send(span("a", 0, 1, "GET /health"), own, then=PATIENCE_SECONDS)
    assert await Review(engine).runs() == []
    assert b"health" not in (engine.home / "spans.sqlite").read_bytes()


async def test_a_run_of_the_engine_with_the_same_id_is_left_alone(receiver):
    engine, send = receiver
    before = await engine.run(Agent("ours", lambda run: Reply(answer="Hi")), "Hi", id="f1")
    await send(*trace())
    assert (await engine.load("f1")).events == before.events
    assert (await engine.load("f1~trace")).agent == "shop"


async def test_waiting_spans_are_masked_and_can_be_erased(receiver):
    engine, send = receiver
    register_secret("SPAN_KEY", "plum-7Qx91-lantern-44")
    await send(span("c", 2, 3, "execute_tool", "bad key plum-7Qx91-lantern-44", tool__name="x"))
    stored = (engine.home / "spans.sqlite").read_bytes()
    assert b"bad key" in stored
    assert b"lantern" not in stored
    erase(engine.home, "f1")
    assert b"bad key" not in (engine.home / "spans.sqlite").read_bytes()


async def test_a_bad_span_costs_only_itself(receiver):
    engine, send = receiver
    reply = await send(trace()[-1], trace()[1] | {"traceId": ""})
    assert reply["partialSuccess"]["rejectedSpans"] == "1"
    assert (await engine.load("f1")).agent == "shop"
    with pytest.raises(InvalidInput, match="no OTLP trace request"):
        await Intake(engine).receive(b"\xff\xff\xff", PROTOBUF)


async def test_late_spans_of_a_forgotten_trace_are_dropped(home, monkeypatch):
    monkeypatch.setattr(catalog, "LEASE", 0.02)
    now = [time.time()]
    async with Engine(home, clock=lambda: now[0]) as engine:

        async def send(*spans):
            await Intake(engine).receive(body(*spans), JSON)
            now[0] += PATIENCE_SECONDS
            await Intake(engine).store_due()

        await send(*trace())
        await Retention(engine).forget("f1")
        await send(trace()[1])

        assert await Review(engine).runs() == []
        assert b"lookup" not in (home / "spans.sqlite").read_bytes()
