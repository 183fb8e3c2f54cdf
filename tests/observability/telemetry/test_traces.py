import json
import logging
import subprocess
import sys
from unittest.mock import AsyncMock

import pytest
from opentelemetry.sdk.trace import TracerProvider

from backtrail import Agent, Call, Reply, ToolContext, ToolError, Usage, register_secret, tool
from backtrail.engine.runtime.cursors import Cursor
from backtrail.errors import InvalidInput
from backtrail.observability.logs import JsonFormatter
from backtrail.observability.telemetry import changes, exporters
from backtrail.observability.telemetry.traces import export
from backtrail.observability.telemetry.traces.conventions import CAPTURE_VARIABLE
from backtrail.observability.telemetry.traces.export import export_runs
from backtrail.observability.telemetry.traces.spans import Spans
from backtrail.projections.run.state import RunState
from support.agents import scripted

tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")


@tool(effect="read")
async def echo(text: str) -> str:
    """Say it back."""
    return text


@tool(effect="read")
async def refuse(text: str) -> str:
    """Fail."""
    raise ToolError(f"not {text}", kind="business_rule")


@tool(approve=True)
async def pay() -> str:
    """Pay."""
    return "paid"


ECHO = Call("echo", {"text": "hi"})


def tree(spans):
    names = {span.id: span.name for span in spans}
    assert len(names) == len(spans)
    assert len({span.trace for span in spans}) == 1
    return sorted((names.get(span.parent, span.parent), span.name) for span in spans)


async def test_a_wait_and_a_sub_agent_make_one_trace_and_an_export_repeats_it(observed, collector):
    helper = scripted(Call("pay", {}), tools=[pay], name="helper").as_tool("ask", "Help.")
    agent = scripted(Call("ask", {"task": "go"}), tools=[helper], name="boss")
    async with observed() as engine:
        run = await engine.run(agent, "start", id="r")
    async with observed() as engine:
        await engine.approve("r", run.waiting[0].call_id)
        await engine.run(agent, id="r")
    live = collector.spans
    assert set(tree(live)) >= {
        ("", "invoke_agent boss"),
        ("invoke_agent boss", "execute_tool ask"),
        ("execute_tool ask", "invoke_agent helper"),
        ("invoke_agent helper", "wait approval"),
        ("invoke_agent helper", "approved"),
        ("invoke_agent helper", "execute_tool pay"),
    }
    root = collector.span("invoke_agent boss")
    assert all(root.start <= span.start <= span.end <= root.end for span in live)

    collector.taken.clear()
    async with observed() as engine:
        sent = await export_runs(engine, ["r"])
    assert sent == ({"r": root.trace, "r/c1-1": root.trace}, len(live))
    assert {span.id: span for span in collector.spans} == {span.id: span for span in live}


async def test_a_large_run_is_not_kept_whole_and_gives_the_same_spans(process, monkeypatch):
    monkeypatch.setenv(CAPTURE_VARIABLE, "true")
    calls = [Call("echo", {"text": f"{n} " * 20_000}) for n in range(4)]
    agent = scripted(*calls, Call("pay", {}), tools=[echo, pay])
    async with process() as engine:
        run = await engine.run(agent, {"task": "x" * 50_000}, id="r")
        await engine.pause(run)
        await engine.correct(run, run.steps[0].actions[0].call_id, "corrected")
        await engine.resume(run)
        await engine.approve(run, run.waiting[0].call_id)
        await engine.run(agent, id="r")
        events = await engine.events("r")
        async with Cursor(engine.backend, "test") as cursor:
            await cursor.catch_up(handle := AsyncMock())
        commits = [
            each async for _, each in changes.Changes(engine.log).of(*handle.await_args.args)
        ]

    def described(spans):
        return [(span.name, span.context, dict(span.attributes)) for span in spans]

    whole = list(changes.RunTracker(RunState("r")).walk(events))
    live = [span for commit in commits for span in Spans().of(commit)]
    assert described(live) == described(Spans().of(whole))
    assert len(repr(commits[-1][-1].after)) < 100_000 < len(repr(whole[-1].after))


async def test_the_root_is_an_error_only_when_the_task_failed(observed, collector):
    def says_thanks(run):
        return "no thanks"

    turn = Call("refuse", {"text": "x"})
    async with observed() as engine:
        await engine.run(scripted(turn, tools=[refuse], name="recovers"), "go")
        await engine.run(scripted(name="checked", checks=[says_thanks]), "go")
        await engine.run(Agent("broken", lambda run: 1 / 0), "go")
    assert collector.span("execute_tool refuse").attributes["error.type"] == "business_rule"
    assert collector.span("invoke_agent recovers").error is None
    assert collector.span("invoke_agent checked").error == "says_thanks"
    assert collector.span("invoke_agent broken").error


async def test_a_reply_carries_its_model_and_usage(observed, collector):
    usage = Usage(input_tokens=1000, cached_tokens=900, output_tokens=7)
    async with observed() as engine:
        await engine.run(Agent("a", lambda _: Reply(answer=1, model="acme:m1", usage=usage)), "go")
    attributes = collector.span("chat m1").attributes
    assert attributes["gen_ai.provider.name"] == "acme"
    assert attributes["gen_ai.usage.input_tokens"] == 1000
    assert attributes["gen_ai.usage.cache_read.input_tokens"] == 900


async def test_the_callers_trace_is_joined_and_a_tools_work_nests_under_its_call(
    observed, collector
):
    seen = {}

    @tool(effect="read")
    def fetch(ctx: ToolContext) -> None:
        """Ask a service."""
        with tracer.start_as_current_span("own") as own:
            seen["parent"] = f"{own.parent.span_id:016x}"
        ctx.http.post(f"{collector.url}/service")
        seen["log"] = json.loads(JsonFormatter().format(logging.makeLogRecord({"msg": "a\nb"})))

    async with observed() as engine:
        with tracer.start_as_current_span("request") as caller:
            await engine.run(scripted(Call("fetch", {}), tools=[fetch]), "go", id="r")
    root, call = collector.span("invoke_agent test"), collector.span("execute_tool fetch")
    assert (int(root.trace, 16), int(root.parent, 16)) == caller.get_span_context()[:2]
    assert seen["parent"] == call.id
    [headers] = (headers for path, headers, _ in collector.taken if path == "/service")
    assert headers["traceparent"] == f"00-{call.trace}-{call.id}-01"
    ids = {"run_id": "r", "trace_id": call.trace, "span_id": call.id, "message": "a\nb"}
    assert seen["log"].items() >= ids.items()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TRACEPARENT", f"00-{'a' * 32}-{'b' * 16}-00"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_SDK_DISABLED", "true"),
    ],
)
async def test_nothing_is_sent_when(name, value, observed, collector, monkeypatch):
    monkeypatch.setenv(name, value)
    async with observed() as engine:
        assert (await engine.run(scripted(ECHO, tools=[echo]), "go")).status == "completed"
    assert collector.tries == 0


@pytest.mark.parametrize("capture", [False, True])
async def test_content_is_opt_in_and_a_secret_never_goes(capture, observed, collector, monkeypatch):
    monkeypatch.setenv(CAPTURE_VARIABLE, str(capture))
    register_secret("span_key", secret := "span-secret-4417")
    text = f"private {secret} " + "x" * 100_000

    def model(run):
        if run.steps:
            return Reply(answer=text)
        return Reply(text, [Call("echo", {"text": text}), Call("refuse", {"text": text})])

    async with observed() as engine:
        await engine.run(Agent("a", model, tools=[echo, refuse]), text)
    sent = b"".join(collector.bodies())
    assert secret.encode() not in sent
    assert (b"private" in sent) is capture
    assert len(sent) < 100_000
    if capture:
        [heard] = json.loads(collector.span("invoke_agent a").attributes["gen_ai.input.messages"])
        assert heard["parts"][0]["content"].startswith("private")
        [said] = json.loads(collector.span("invoke_agent a").attributes["gen_ai.output.messages"])
        assert said["finish_reason"] == "stop"


@pytest.mark.parametrize("status", [401, None], ids=["refuses", "hangs"])
async def test_spans_outlast_a_collector_that(status, observed, collector, monkeypatch):
    monkeypatch.setattr(exporters, "_CLOSING_SECONDS", 0.1)
    monkeypatch.setattr(changes, "_MOST_RUNS", 1)
    collector.status, agent = status, scripted(ECHO, ECHO, tools=[echo])
    async with observed() as engine:
        for _ in range(3):
            await engine.run(agent, "go")
    assert collector.tries
    monkeypatch.setattr(exporters, "_CLOSING_SECONDS", 30)
    collector.status = 200
    async with observed():
        pass
    assert len({span.id for span in collector.spans}) == len(collector.spans) == 3 * 6


@pytest.mark.parametrize("limit", [None, 300, 16_384])
async def test_content_fits_an_attribute_as_valid_json(limit, observed, collector, monkeypatch):
    monkeypatch.setenv(CAPTURE_VARIABLE, "true")
    if limit:
        monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", str(limit))
    text = '退款 "now"\n' * 2000
    calls = [Call("echo", {"text": f"{n}{text}"}) for n in range(20)]

    def model(run):
        return Reply(answer=text) if run.steps else Reply(text, calls)

    async with observed() as engine:
        await engine.run(Agent("a", model, tools=[echo]), text)
    quoted = [(k, v) for s in collector.spans for k, v in s.attributes.items() if "退" in str(v)]
    assert max(len(value.encode()) for _, value in quoted) in range(limit or 2048, 0, -1)[:4]
    messages = [json.loads(value) for name, value in quoted if name.endswith(".messages")]
    assert len(messages) == 6
    assert all(each[0]["parts"] for each in messages)


@pytest.mark.parametrize(
    ("model", "provider"),
    [("bedrock:m", "aws.bedrock"), ("google:m", "gcp.gemini"), ("m", "backtrail")],
)
async def test_a_run_without_steps_names_its_provider(model, provider, observed, collector):
    async with observed() as engine:
        await engine.run(Agent("a", lambda _: Reply(answer=1, model=model)), "go")
    assert [span.attributes["gen_ai.provider.name"] for span in collector.spans] == [provider] * 2
    [reason] = collector.span("chat m").attributes["gen_ai.response.finish_reasons"].values
    assert reason.string_value == "stop"


async def test_old_runs_are_exported_in_bursts(process, collector, monkeypatch):
    monkeypatch.setattr(export, "_BURST_RUNS", 2)
    monkeypatch.setattr(export, "_BURST_SECONDS", 0)
    async with process() as engine:
        await export_runs(engine, [(await engine.run(scripted(), "go")).id for _ in range(5)])
    assert (collector.tries, len(collector.spans)) == (3, 10)


async def test_an_unknown_protocol_is_named(observed, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with pytest.raises(InvalidInput, match="OTEL_EXPORTER_OTLP_PROTOCOL must be"):
        async with observed():
            pass


SCRIPT = '''
import asyncio, os, sys
from backtrail import Agent, Call, Engine, Reply, tool

@tool
def refund() -> None:
    """Pay, and die before the reply."""
    os.kill(os.getpid(), 9)

def model(run):
    return Reply(answer="done") if run.steps else Reply(calls=[Call("refund", {})])

async def main():
    agent = Agent("shop", model, tools=[refund])
    async with Engine(sys.argv[1]) as engine:
        run = await engine.run(agent, "go", id="r")
        await engine.resolve(run, run.waiting[0].call_id, happened=True)
        await engine.run(agent, id="r")

asyncio.run(main())
'''


@pytest.mark.sweep
def test_a_plain_script_that_is_killed_and_run_again_leaves_one_trace(home, collector, cli):
    endings = [subprocess.run([sys.executable, "-c", SCRIPT, home]).returncode for _ in range(2)]
    assert endings == [-9, 0]
    spans = list({span.id: span for span in collector.spans}.values())
    below = "chat, chat, execute_tool refund, resolved, settle refund, takeover, wait in_doubt"
    assert tree(spans) == [
        ("", "invoke_agent shop"),
        *(("invoke_agent shop", name) for name in below.split(", ")),
    ]
    assert collector.span("execute_tool refund").error

    exported = json.loads(cli("traces", "export", "r", "--json").stdout)
    assert exported == {"runs": 1, "spans": len(spans), "traces": {"r": spans[0].trace}}
