"""What other versions of the coding agents write."""

import json
from pathlib import Path

import pytest

from backtrail.engine.importers.formats.format import FORK_HISTORY
from support.transcripts import calls_of

FIXTURES = Path(__file__).parent / "fixtures"
MONDAY = 1_798_448_400


def lines_of(name):
    return list(map(json.loads, (FIXTURES / name).read_text().splitlines()))


async def test_a_resumed_gemini_chat_is_one_run_and_keeps_its_masked_results(importer):
    header, asked, _, called, _, answered = lines_of("gemini.jsonl")
    masked = called | {"toolCalls": [call | {"result": None} for call in called["toolCalls"]]}
    importer.write("chat.json", header | {"messages": [asked, called]})
    changes = {"$set": {"messages": [asked, masked]}}, {"$patch": masked}, {"$rewindTo": "2"}
    importer.write("chat.jsonl", header, asked, called, *changes, answered)
    run = await importer.only(name="")
    assert [call[2] for call in calls_of(run)] == ["3 left", "KeyError: '71'"]
    assert (run.id, run.output) == ("gm1", "It is lost.")


async def test_gemini_chats_may_follow_each_other_in_one_file(importer):
    header, *lines = lines_of("gemini.jsonl")
    summary = await importer(header, *lines, header | {"sessionId": "gm2"}, *lines)
    assert (summary.added, summary.tool_calls, summary.problems) == (2, 4, [])


async def test_codex_tells_of_failures_and_usage_in_newer_records(importer):
    typed, used = "<my_notes> Find it", {"input_tokens": 10, "output_tokens": 2}
    said = {"type": "UserMessage", "content": [{"type": "text", "text": typed}]}
    ended = {"type": "McpToolCall", "id": "c", "status": "failed"}
    run = await importer.only(
        codex_line("session_meta", id="cx"),
        codex_line("response_item", type="message", role="user", content=typed),
        codex_line("event_msg", type="item_completed", item=said),
        codex_line("response_item", type="function_call", call_id="c", name="find", arguments="{}"),
        *[codex_line("token_usage_record", response_id="r", usage=used)] * 2,
        codex_line(
            "event_msg", type="token_count", info={"last_token_usage": used, "total_token_usage": 1}
        ),
        codex_line("event_msg", type="item_completed", item=ended),
        codex_line("response_item", type="function_call_output", call_id="c", output="closed"),
    )
    assert (run.input, run.tokens[:2]) == (typed, (10, 2))
    assert run.steps[0].observations[0].error.message == "closed"


async def test_an_openhands_folder_is_one_run_with_its_model_and_cost(importer):
    events = lines_of("openhands_sdk.jsonl")
    other = {"id": "x", "timestamp": "2026-12-28T09:00:04", "source": "agent", "tool_call_id": "c3"}
    other |= {"kind": "ACPToolCallEvent", "tool_kind": "read", "raw_input": {"path": "a"}}
    events[-1:-1] = (
        other | {"status": "pending"},
        other | {"status": "failed", "raw_output": "gone"},
    )
    for folder in ("events", "event_cache"):
        (importer.folder / folder).mkdir()
    for number, event in enumerate(events):
        importer.write(f"events/event-{number:05}-ab12.json", event)
    importer.write("event_cache/0-25.json", events)
    importer.write("meta.json", {"title": "Parcels"})
    used = {"accumulated_cost": 0.25, "accumulated_token_usage": {"prompt_tokens": 10}}
    stats = {"usage_to_metrics": {"agent": used, "condenser": used}}
    importer.write("base_state.json", {"agent": {"llm": {"model": "m-1"}}, "stats": stats})
    run = await importer.only(name="")
    assert (run.cost, run.tokens[0], run.steps[0].reply.model) == (0.5, 20, "m-1")
    assert calls_of(run)[2:] == [("read", {"path": "a"}, "gone")]


def uuid_7(seconds):
    time = f"{round(seconds * 1000):012x}"
    return f"{time[:8]}-{time[8:]}-7000-8000-{0:012}"


def codex_line(kind, **payload):
    return {"timestamp": "2026-12-28T09:00:00Z", "type": kind, "payload": payload}


def codex_count(total):
    used = {"last_token_usage": {"input_tokens": 10}, "total_token_usage": total}
    return codex_line("event_msg", type="token_count", info=used)


def codex_turn(text, total, **began):
    return [
        codex_line("event_msg", type="task_started", **began),
        codex_line("response_item", type="message", role="user", content=text),
        codex_line("response_item", type="function_call", call_id=text, name="f", arguments="{}"),
        *map(codex_count, (total - 10, total) if total > 10 else (total,)),
    ]


@pytest.mark.parametrize("began", [{"turn_id": uuid_7(MONDAY + 1)}, {"started_at": MONDAY + 1}])
async def test_a_codex_fork_counts_only_its_own_turns(importer, began):
    parent_id, fork_id = uuid_7(MONDAY), uuid_7(MONDAY + 60.5)
    parent = [codex_line("session_meta", id=parent_id), *codex_turn("first", 10, **began)]
    header = codex_line("session_meta", id=fork_id, forked_from_id=parent_id)
    importer.write("parent.jsonl", *parent)
    importer.write("fork.jsonl", header, *parent)
    assert (await importer(name="")).added == 1
    importer.write("fork.jsonl", header, *parent, *codex_turn("second", 20, turn_id=fork_id))
    summary, runs = await importer(name=""), await importer.runs()
    assert (summary.problems, summary.notes) == ([], {FORK_HISTORY: 1})
    found = {name: (run.input, len(run.steps), run.tokens[0]) for name, run in runs.items()}
    assert found == {parent_id: ("first", 1, 10), fork_id: ("second", 1, 10)}


async def test_a_codex_fork_with_undated_turns_is_kept_whole_with_a_note(importer):
    header = codex_line("session_meta", id="fork", forked_from_id="parent")
    summary = await importer(header, *codex_turn("first", 10), *codex_turn("second", 20))
    assert summary.tool_calls == 2
    assert "do not show where their parents' history ends" in str(summary.notes)


@pytest.mark.parametrize("mark", ["parentSession", "branchedFrom"])
async def test_a_pi_fork_counts_only_its_own_turns(importer, mark):
    header, asked, *rest, answered = lines_of("pi.jsonl")
    later = {"timestamp": "2026-12-29T09:00:00Z"}
    again = asked | later | {"message": {"role": "user", "content": "And 72?"}}
    fork = header | later | {"id": "pi2", mark: "pi1.jsonl"}
    run = await importer.only(fork, asked, *rest, answered, again, answered | later)
    assert (run.id, run.input, run.cost, calls_of(run)) == ("pi2", "And 72?", 0.25, [])


def claude_code_turn(session, text, **more):
    common = {"sessionId": session, "parentUuid": None, "timestamp": "2026-12-28T09:00:00Z"} | more
    reply = {"role": "assistant", "content": "Done.", "usage": {"input_tokens": 10}}
    return [
        common | {"type": "user", "uuid": text, "message": {"role": "user", "content": text}},
        common | {"type": "assistant", "uuid": f"{text}!", "message": reply},
    ]


async def test_a_claude_code_branch_counts_only_its_own_turns(importer):
    copied = claude_code_turn("branch", "first", forkedFrom={"sessionId": "parent"})
    assert (await importer(*copied)).added == 0
    run = await importer.only(*copied, *claude_code_turn("branch", "second"))
    assert (run.id, run.input, run.tokens[0]) == ("branch", "second", 10)


async def test_a_claude_code_folder_may_hold_its_index_and_notes_on_sub_agents(importer):
    (importer.folder / "s" / "subagents").mkdir(parents=True)
    importer.write("s.jsonl", *claude_code_turn("s", "Find it"))
    importer.write("s/subagents/agent-a1.meta.json", {"agentType": "general-purpose"})
    entry = {"sessionId": "s", "firstPrompt": "Find it", "messageCount": 2}
    importer.write("sessions-index.json", {"version": 1, "entries": [entry]})
    assert (await importer.only(name="")).input == "Find it"
