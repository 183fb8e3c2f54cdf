"""Real recorded exchanges: their replies, whole and streamed, their requests and their errors.

The recordings hold whole replies only, so the streams are cut from those.
"""

import gzip
import json
import re
from contextlib import suppress
from itertools import groupby

import pytest
from pydantic.alias_generators import to_camel

from backtrail import Agent, Reply
from backtrail.engine.models.protocol import Request
from backtrail.events import ToolSchema
from backtrail.projections.prompt.messages import Prompt
from backtrail.projections.run.state import RunState
from support.model_protocols import Anthropic, Chat, Gemini, Responses, chunk
from support.model_requests import ask, failure, step, user
from support.model_servers import Raw

pytestmark = pytest.mark.sweep


def load(path):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8") as file:
        return list(map(json.loads, file)) if ".jsonl" in path.suffixes else json.load(file)


def found_in(value, is_wanted):
    """Yield the wanted objects at any depth, also from JSON inside strings."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict) and is_wanted(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from found_in(item, is_wanted)


def recorded(folder, patterns, is_wanted):
    files = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    return list(found_in(list(map(load, files)), is_wanted))


def cut(text):
    size = max(7, len(text) // 5)
    return [text[at : at + size] for at in range(0, len(text), size)]


def chat_replies(folder):
    """Yield each reply, its stream, its text, its calls and its tokens. So do the next three."""
    files = "transcripts/pydantic_ai_openai.jsonl", "exports/mini_swe_tools*", "exports/openhands*"
    files += ("exports/inspect_*.json*",)
    for whole in recorded(folder, files, lambda v: v.get("object") == "chat.completion"):
        [choice], usage = whole["choices"], whole["usage"]
        message, calls = choice["message"], choice["message"].get("tool_calls") or ()
        texts = {name: message.get(name) or "" for name in ("reasoning_content", "content")}
        events = [chunk(**message | dict.fromkeys([*texts, "tool_calls"]))]
        events += [chunk(**{name: piece}) for name in texts for piece in cut(texts[name])]
        for index, call in enumerate(calls):
            opening = call | {"function": call["function"] | {"arguments": ""}}
            rest = ({"function": {"arguments": p}} for p in cut(call["function"]["arguments"]))
            events += [chunk(tool_calls=[each | {"index": index}]) for each in (opening, *rest)]
        events += [chunk(choice["finish_reason"]), whole | {"choices": []}, "[DONE]"]
        made = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]
        text = None if choice["finish_reason"] == "length" else texts["content"]
        yield whole, events, text and text.rpartition("</think>")[2], made, usage["total_tokens"]


def anthropic_replies(folder):
    files = "transcripts/pydantic_ai_anthropic.jsonl", "transcripts/claude_code_github.jsonl.gz"
    listed = recorded(folder, files, lambda v: v.get("type") == "message" and "usage" in v)
    for _, group in groupby(listed, lambda message: message["id"]):
        parts = list(group)  # Claude Code lists a reply's blocks apart, with no stop reason
        blocks = [block for part in parts for block in part["content"]]
        whole = parts[-1] | {"content": blocks}
        whole["stop_reason"] = whole["stop_reason"] or "end_turn"
        events = [
            {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        ]
        for index, block in enumerate(blocks):
            start, deltas = dict(block), []
            for name in ("text", "thinking", "signature"):
                if name in block:
                    start[name] = ""
                    deltas += [{"type": f"{name}_delta", name: p} for p in cut(block[name])]
            if "input" in block:
                start["input"], pieces = {}, cut(json.dumps(block["input"]))
                deltas += [{"type": "input_json_delta", "partial_json": p} for p in pieces]
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}})
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [(b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
        tokens = sum(n for name, n in whole["usage"].items() if name.endswith("put_tokens"))
        yield whole, events, text, calls, tokens


def responses_replies(folder):
    for whole in recorded(folder, ["exports/langfuse*"], lambda v: v.get("object") == "response"):
        events, text, calls = [], "", []
        for index, item in enumerate(whole["output"]):
            where = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "function_call":
                kind, said, blank = "function_call_arguments", item["arguments"], {"arguments": ""}
                calls.append((item["name"], json.loads(said)))
            else:
                kind, said, blank = "output_text", item["content"][0]["text"], {"content": []}
                text += said
            events.append(where | {"type": "response.output_item.added", "item": item | blank})
            events += [where | {"type": f"response.{kind}.delta", "delta": p} for p in cut(said)]
        events.append({"type": "response.completed", "response": whole | {"output": []}})
        yield whole, events, text, calls, whole["usage"]["total_tokens"]


def gemini_replies(folder):
    """Google's agent kit records them with Python's names for the fields."""
    for kept in recorded(folder, ["traces/kagent/*"], lambda v: "usage_metadata" in v):
        usage = {to_camel(name): n for name, n in kept["usage_metadata"].items()}
        parts = [{to_camel(k): v for k, v in part.items()} for part in kept["content"]["parts"]]
        end = {"finishReason": kept["finish_reason"]}
        whole = {"candidates": [end | {"content": {"parts": parts}}], "usageMetadata": usage}
        text = "".join(part.get("text", "") for part in parts)
        calls = [part for part in parts if "functionCall" in part]
        pieces = [*({"text": piece} for piece in cut(text)), *calls]
        events = [{"candidates": [{"content": {"parts": [piece]}}]} for piece in pieces]
        made = [(call["functionCall"]["name"], call["functionCall"]["args"]) for call in calls]
        yield whole, [*events, whole | {"candidates": [end]}], text, made, usage["totalTokenCount"]


@pytest.mark.parametrize(
    ("protocol", "replies", "least"),
    [
        (Chat, chat_replies, 120),
        (Anthropic, anthropic_replies, 3000),
        (Responses, responses_replies, 2),
        (Gemini, gemini_replies, 8),
    ],
)
async def test_a_real_reply_reads_the_same_whole_and_streamed(
    shared_data, protocol, replies, least
):
    with protocol() as server:
        model = server.model()
        for whole, events, text, calls, tokens in replies(shared_data):
            server.play(Raw(whole), Raw([b"".join(map(server.frame, events))]))
            shown = []
            reply = await ask(model)
            assert await ask(model, on_text=shown.append) == reply
            assert reply.usage.input_tokens + reply.usage.output_tokens == tokens
            if text is None or not (text.strip() or calls):
                assert reply.error.type == ("Truncated" if text is None else "EmptyReply")
                continue
            assert isinstance(reply, Reply), reply
            assert (reply.answer or reply.thought).strip() == "".join(shown).strip() == text.strip()
            assert [(call.tool, call.args) for call in reply.calls] == calls
        assert len(server.requests) >= 2 * least


async def test_real_thinking_goes_back_as_it_came(shared_data, anthropic):
    model, sent = anthropic.model(), 0
    for whole, events, text, calls, _ in anthropic_replies(shared_data):
        thinking = [block for block in whole["content"] if block["type"] == "thinking"]
        if thinking and calls:
            anthropic.signatures |= {block["signature"]: block["thinking"] for block in thinking}
            anthropic.play(Raw([b"".join(map(anthropic.frame, events))]))
            reply = await ask(model)
            made = ((call.tool, call.args, call.id) for call in reply.calls)
            await ask(model, user("Hi"), *step(*made, text=text, provider=reply.provider))
            back = anthropic.requests[-1]["messages"][1]["content"]
            assert [block for block in back if block["type"] == "thinking"] == thinking
            sent += 1
    assert sent > 100


def real_requests(folder):
    files = [f"transcripts/pydantic_ai_{api}.jsonl" for api in ("openai", "anthropic")]
    return [line["request"] for name in files for line in load(folder / name)]


async def test_real_tools_are_offered_to_every_api(shared_data, server):
    model = server.model()
    for request in real_requests(shared_data):
        given = [each.get("function", each) for each in request["tools"]]
        tools = tuple(
            ToolSchema(name=each["name"], description="", parameters=schema, effect="read")
            for each in given
            if (schema := each.get("parameters") or each.get("input_schema"))
        )
        await model.reply(Request(RunState("run"), Prompt("", tools, (user("Hi"),))))
        for each in tools:
            names = each.name, *each.parameters.get("properties", ())
            assert all(json.dumps(name) in server.sent() for name in names)


async def test_a_run_goes_on_from_a_real_history_on_every_api(shared_data, quick, server):
    histories = [request["messages"] for request in real_requests(shared_data)]
    airline = load(shared_data / "transcripts/taubench_airline_gpt4o.json.gz")
    agent, completed = Agent("a", server.model()), 0
    for history in [*histories, *(each["traj"] for each in airline[::10])]:
        run = await quick.run(agent, history)
        if run.status != "completed":  # such as a link, which is not fetched
            assert run.error.type == "UnsupportedAttachment"
            continue
        completed += 1
        said = [m["content"] for m in history if isinstance(m.get("content"), str)]
        assert all(text.strip() in server.spoken() for text in said)
    assert completed > 120


async def test_real_errors_get_their_labelled_kind(shared_data, server):
    model, wrong = server.model(), []
    for row in load(shared_data / "errors/agent_errors.jsonl"):
        if row["source"] == "pydantic_ai_provider" and "voyageai" not in row["tool"]:  # embeddings
            status, body = re.fullmatch(r"(?s)(\d+) (.*)", row["message"]).groups()
            server.play(Raw(body, int(status)))
            found = await failure(model)
            if (
                found.kind != row["kind"]
                or found.type == "FeatureRefused"
                or "req_" in found.message
            ):
                wrong.append((row["mode"], found))
    assert (wrong, len(server.requests)) == ([], 33)
