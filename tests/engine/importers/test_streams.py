import pytest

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


def saved(second, message, **fields):
    """A line of one of Claude Code's session files."""
    line = {"parentUuid": None, "uuid": f"u{second}", "timestamp": T0 + second}
    return event("s", message, **line, **fields)


@pytest.mark.parametrize("name", ["agent-1.jsonl", "z.jsonl"])
async def test_a_nested_agents_file_takes_its_place_in_the_session(importer, name):
    own = user("Fix it"), uses("m1", "a", "Task"), gives("a", "started"), says("Fixed.")
    importer.write("s.jsonl", *map(saved, (0, 1, 2, 6), own))
    nested = {3: user("Search"), 4: uses("m2", "b", "Grep"), 5: gives("b", "x"), 7: says("Found.")}
    importer.write(name, *(saved(*each, isSidechain=True) for each in nested.items()))
    run = await importer.only(name="")
    assert (run.input, run.output) == ("Fix it", "Fixed.")
    assert calls_of(run) == [("Task", {}, "started"), ("Grep", {}, "x")]


async def test_a_local_command_is_not_the_task(importer):
    typed = [
        *("<command-name>/clear</command-name>", "<local-command-stdout></local-command-stdout>"),
        *("<bash-input>ls</bash-input>", "<bash-stdout>a.py</bash-stdout>"),
        review := "<command-name>/review</command-name>",
    ]
    lines = [saved(second, user(text)) for second, text in enumerate(typed)]
    assert (await importer.only(*lines, saved(9, says("Fine.")))).input == review


async def test_an_api_error_is_no_answer(importer):
    lines = saved(0, user("Hi")), saved(1, says("API Error: 529"), isApiErrorMessage=True)
    run = await importer.only(*lines)
    assert (run.status, run.output, run.error.message) == ("failed", None, "API Error: 529")
    run = await importer.only(*lines, saved(2, user("Again")), saved(3, says("Hello")))
    assert (run.status, run.output) == ("unknown", "Hello")


async def test_loose_messages_name_their_tenant_and_task_but_a_tool_gives_no_outcome(importer):
    result = {"role": "tool", "tool_call_id": "a", "content": "ok", "success": True}
    asked = user("Hi") | {"tenant": "acme", "task_id": 7}
    run = await importer.only(asked, uses("m1", "a", "find"), result)
    assert (run.tenant, run.task, run.status) == ("acme", "7", "unknown")


async def test_loose_messages_with_an_unreadable_date_are_not_dated_today(importer):
    [problem] = (await importer(user("Hi") | {"timestamp": "28 Dec 2026"})).problems
    assert "expected an ISO 8601 date" in problem
