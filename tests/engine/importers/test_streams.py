from support.transcripts import T0, calls_of, says, user


def event(session, message, **fields):
    return {"type": message["role"], "message": message, "session_id": session} | fields


def uses(reply, call, tool):
    part = {"type": "tool_use", "id": call, "name": tool, "input": {}}
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 1}
    return says([part]) | {"id": reply, "usage": usage}


def gives(call, text, is_error=False):
    part = {"type": "tool_result", "tool_use_id": call, "content": text, "is_error": is_error}
    return user([part])


def ends(session, **fields):
    return {"type": "result", "subtype": "success", "session_id": session} | fields


async def test_a_conversation_is_one_run_with_its_nested_agents_calls(importer):
    once = event("s", gives("b", "Exit code 1", True), uuid="u1", timestamp=T0)
    summary = await importer(
        {"type": "system", "subtype": "init", "session_id": "s", "claude_code_version": "2.1"},
        event("s", uses("m1", "a", "Task")),
        event("other", user("Hello")),
        event("s", uses("m1", "b", "Bash")),
        once,
        once,
        event("s", user("Search it"), parent_tool_use_id="a"),
        event("s", uses("m2", "c", "Grep"), parent_tool_use_id="a"),
        event("s", gives("a", "found")),
        {"type": "novelty", "session_id": "s"},
        ends("s", result="Done", total_cost_usd=0.5, usage={"output_tokens": 40}),
    )
    run = (await importer.runs())["s"]
    assert calls_of(run) == [("Task", {}, "found"), ("Bash", {}, "Exit code 1"), ("Grep", {}, None)]
    assert (summary.added, summary.tool_calls, summary.tool_errors) == (2, 3, 1)
    assert summary.notes == {"stream events of type 'novelty' were left out": 1}
    assert (run.agent, run.version, run.input, run.output) == ("claude-code", "2.1", None, "Done")
    assert (run.status, len(run.steps), run.started_at) == ("unknown", 2, T0)
    assert (run.cost, run.tokens) == (0.5, (2000, 40, 1800))


async def test_a_stream_that_ran_out_of_turns_failed(importer):
    run = await importer.only(event("s", user("Hi")), ends("s", subtype="error_max_turns"))
    assert (run.status, run.error.kind) == ("failed", "limit")


async def test_each_line_that_is_a_list_of_messages_is_a_run(importer):
    await importer([user("a"), says("1")], [user("b"), says("2")])
    runs = (await importer.runs()).values()
    assert {(run.input, run.output) for run in runs} == {("a", "1"), ("b", "2")}
