import json
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail import Review
from backtrail.engine.importers import import_files
from backtrail.engine.importers.spans import find_spans, read_span
from backtrail.engine.importers.timeline import events_of
from backtrail.engine.importers.traces import read_trace
from backtrail.events import Thought
from support.transcripts import T0, calls_of, otlp, span

OPERATION, KIND = "gen_ai.operation.name", "openinference.span.kind"


def said(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def tool(name):
    return {OPERATION: "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": "{}"}


CHAT = {OPERATION: "chat", "gen_ai.usage.input_tokens": 10}
CHAT["gen_ai.input.messages"] = said("user", "Hi")
SPANS = [
    span("root", "", 0, 9, {OPERATION: "invoke_agent", "gen_ai.agent.name": "support"}),
    span("outer", "root", 1, 2, CHAT),
    span("inner", "outer", 1, 2, CHAT),
    span("lookup", "root", 2, 3, tool("lookup"), error="HTTP 429"),
    span("http", "lookup", 2, 3, {"http.method": "GET"}, error="429"),
    span("delegate", "root", 3, 6, tool("delegate") | {"gen_ai.tool.call.result": "fine"}),
    span("nested", "delegate", 4, 6, {OPERATION: "invoke_agent", "gen_ai.agent.name": "helper"}),
    span("search", "nested", 5, 6, tool("search") | {"gen_ai.tool.call.result": "Error: quoted"}),
    span("last", "root", 7, 8, CHAT | {"gen_ai.output.messages": said("assistant", "Done")}),
]


def events(raw_spans):
    spans = [read_span(*found) for found in find_spans(otlp(*raw_spans))]
    return events_of(read_trace(spans), undated=0)


async def test_a_trace_is_one_run_across_lines_and_files(importer):
    first = importer.write("a.jsonl", {"data": otlp(*SPANS[4:])}, otlp(*SPANS[3:6]))
    summary = await import_files(importer.log, first, importer.write("b.json", otlp(*SPANS[:4])))
    run = (await importer.runs())["ab" * 16]
    assert (summary.added, summary.tool_calls, summary.tool_errors) == (1, 3, 1)
    assert (run.agent, run.input, run.output, run.status) == ("support", "Hi", "Done", "unknown")
    assert calls_of(run)[:2] == [("lookup", {}, "HTTP 429"), ("delegate", {}, "fine")]
    assert (run.usage.input_tokens, run.started_at, run.ended_at) == (20, T0, T0 + 9)
    assert run.steps[0].observations[0].seconds == 1


@given(st.permutations(SPANS + SPANS[:4]))
def test_order_and_repeats_make_no_difference(shuffled):
    assert events(shuffled) == events(SPANS)


async def test_openinference(importer):
    model = {
        KIND: "LLM",
        "llm.model_name": "m",
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.type": "text",
        "llm.input_messages.0.message.contents.0.message_content.text": "Hi",
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": "Looking",
    }
    call = {KIND: "TOOL", "tool.name": "lookup", "input.value": '{"n": 1}', "output.value": "ok"}
    root = span("r", "", 0, 3, {KIND: "CHAIN"}, error="Request timed out")
    run = await importer.only(otlp(root, span("m", "r", 0, 1, model), span("t", "r", 1, 2, call)))
    assert (run.agent, run.input, run.steps[0].thought) == ("shop", "Hi", "Looking")
    assert calls_of(run) == [("lookup", {"n": 1}, "ok")]
    assert (run.status, run.error.kind) == ("failed", "timeout")


async def test_jaeger(importer):
    def pairs(attributes):
        return [{"key": key, "value": value} for key, value in attributes.items()]

    raised = {"event": "exception", "exception.type": "KeyError", "exception.message": "'id'"}
    failing = {
        "traceID": "t1",
        "spanID": "s1",
        "operationName": "execute_tool lookup",
        "references": [{"refType": "CHILD_OF", "spanID": "gone"}],
        "startTime": T0 * 10**6,
        "duration": 250_000,
        "tags": pairs({OPERATION: "execute_tool", "error": True}),
        "logs": [{"fields": pairs(raised)}],
        "processID": "p",
    }
    trace = {"spans": [failing], "processes": {"p": {"serviceName": "shop"}}}
    run = await importer.only({"data": [trace]})
    assert (run.id, run.agent, calls_of(run)) == (
        "t1",
        "shop",
        [("lookup", None, "KeyError: 'id'")],
    )
    assert run.steps[0].observations[0].seconds == 0.25


async def test_ids_in_base64_name_the_same_trace(importer):
    encoded = SPANS[3] | {"traceId": b64encode(b"\xab" * 16).decode()}
    assert (await importer.only(otlp(SPANS[0], encoded))).id == "ab" * 16


async def test_spans_whose_parents_form_a_loop_still_count(importer):
    run = await importer.only(
        otlp(span("a", "b", 0, 1, tool("a")), span("b", "a", 1, 2, tool("b")))
    )
    assert [len(step.actions) for step in run.steps] == [1, 1]


async def test_a_trace_with_no_agent_in_it_is_no_run(importer):
    health = otlp(span("health", "", 0, 1, {}, error="500", trace="cd" * 16))
    alone = await importer(health)
    assert (alone.added, alone.refused) == (0, 1)
    assert "no span of an agent, a model or a tool" in alone.problems[0]
    among_others = await importer(health, otlp(*SPANS))
    assert (among_others.added, among_others.refused, len(among_others.notes)) == (1, 0, 1)


async def test_a_langgraph_trace_has_its_name_its_results_and_its_structured_answer(importer):
    shown = {"type": "tool", "data": {"content": "3 left", "tool_call_id": "c1"}}
    printed = "content='No such\\nparcel' name='find' tool_call_id='c2' status='error'"
    state = {"messages": [], "structured_response": {"found": False}}
    asked = "llm.output_messages.0.message."
    model = {
        KIND: "LLM",
        asked + "role": "assistant",
        asked + "tool_calls.0.tool_call.function.name": "stock",
        asked + "tool_calls.0.tool_call.function.arguments": '{"sku": "a"}',
    }
    stock = {KIND: "TOOL", "input.value": "a", "output.value": json.dumps(shown)}
    spans = [
        span("parcels", "", 0, 5, {KIND: "CHAIN", "output.value": json.dumps(state)}),
        span("model", "parcels", 1, 2, model),
        span("stock", "parcels", 2, 3, stock),
        span("find", "parcels", 3, 4, {KIND: "TOOL", "output.value": printed}),
    ]
    run = await importer.only(*spans)
    assert (run.agent, run.output) == ("parcels", {"found": False})
    assert calls_of(run) == [("stock", {"sku": "a"}, "3 left"), ("find", None, "No such\nparcel")]


async def test_a_tools_exception_that_ends_the_run_is_one_mode(engine, importer):
    raised = "KeyError('71')Traceback (most recent call last):\n  File \"{}\"\nKeyError: '71'"
    spans = [
        span(name, parent, 0, 1, {KIND: kind}, error and raised.format(name), trace)
        for trace, crash in (("a1", "yes"), ("b2", None))
        for name, parent, kind, error in (
            ("app", "", "CHAIN", crash),
            ("find", "app", "TOOL", "yes"),
        )
    ]
    await import_files(engine.log, importer.write("spans.json", otlp(*spans)))
    [mode] = await Review(engine).modes(all=True)
    assert mode.tool == "find"


def dumped(tracer, kind, given, returned):
    """The attributes of a LangChain span, as OpenLLMetry or LangSmith's exporter writes them."""
    if tracer == "langsmith":
        output = {"output": returned} if kind == "tool" else returned
        values = {"gen_ai.prompt": given, "gen_ai.completion": output}
    else:
        values = {
            "traceloop.entity.input": {"inputs": given, "tags": [], "metadata": {}, "kwargs": {}},
            "traceloop.entity.output": {"output" + "s" * (kind != "tool"): returned, "kwargs": {}},
        }
    return {f"{tracer}.span.kind": kind} | {key: json.dumps(v) for key, v in values.items()}


@pytest.mark.parametrize("tracer", ["traceloop", "langsmith"])
def test_values_are_taken_out_of_a_tracers_envelope(tracer):
    message = {"type": "tool", "content": "in Oslo", "tool_call_id": "c1"}
    state = {"messages": [message], "structured_response": {"days": 2}}
    _, action, observation, ended = [
        event
        for event in events(
            [
                span("root", "", 0, 9, {OPERATION: "invoke_agent"}),
                span("graph", "root", 0, 9, dumped(tracer, "chain", {"messages": []}, state)),
                span("track", "graph", 2, 3, dumped(tracer, "tool", {"number": "71"}, message)),
            ]
        )
        if not isinstance(event, Thought)
    ]
    assert (action.args, observation.output) == ({"number": "71"}, "in Oslo")
    assert ended.output == {"days": 2}


@pytest.mark.parametrize(
    ("output", "status"), [({}, "failed"), ({"output.value": "ok"}, "unknown")]
)
def test_an_agent_that_fails_last_in_a_workflow_with_no_output_fails_the_run(output, status):
    raised = "Error running tool: " + str({"tool_name": "track", "error": "no carrier"})
    crashed = "Error in agent run: " + str({"error": "Error running tool track: no carrier"})
    *_, observation, ended = events(
        [
            span("workflow", "", 0, 9, {KIND: "AGENT"} | output),
            span("desk", "workflow", 1, 8, {KIND: "AGENT"}, error=crashed),
            span("track", "desk", 2, 3, tool("track"), error=raised),
        ]
    )
    assert (observation.error.message, ended.status) == ("no carrier", status)
    assert output or ended.error.layer == "tool"
