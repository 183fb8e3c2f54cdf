"""What other versions of the coding agents write."""

import json
from pathlib import Path

from support.transcripts import calls_of

FIXTURES = Path(__file__).parent / "fixtures"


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
    def line(kind, **payload):
        return {"timestamp": "2026-12-28T09:00:00Z", "type": kind, "payload": payload}

    typed, used = "<my_notes> Find it", {"input_tokens": 10, "output_tokens": 2}
    said = {"type": "UserMessage", "content": [{"type": "text", "text": typed}]}
    ended = {"type": "McpToolCall", "id": "c", "status": "failed"}
    run = await importer.only(
        line("session_meta", id="cx"),
        line("response_item", type="message", role="user", content=typed),
        line("event_msg", type="item_completed", item=said),
        line("response_item", type="function_call", call_id="c", name="find", arguments="{}"),
        *[line("token_usage_record", response_id="r", usage=used)] * 2,
        line(
            "event_msg", type="token_count", info={"last_token_usage": used, "total_token_usage": 1}
        ),
        line("event_msg", type="item_completed", item=ended),
        line("response_item", type="function_call_output", call_id="c", output="closed"),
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
