"""Real conversations, driven through the engine with their recorded replies and results."""

import gzip
import json
from pathlib import Path

import pytest

from backtrail import Agent, Call, Limits, Reply, Tool
from backtrail.testing import ScriptedModel


def agent_of(messages):
    results = [message["content"] for message in messages if message["role"] == "tool"]

    async def answer(ctx, args):
        return results.pop(0)

    turns = [reply_of(message) for message in messages if message["role"] == "assistant"]
    names = sorted({call.tool for turn in turns for call in turn.calls})
    shape = {"description": "", "parameters": {"type": "object"}, "parse": dict, "run": answer}
    return Agent(
        "tau",
        ScriptedModel(*turns),
        instructions=messages[0]["content"],
        tools=[Tool(name=name, **shape) for name in names],
        limits=Limits(steps=100, repeats=None),  # one of them loops, and would be warned
    )


def reply_of(message):
    calls = [
        Call(call["function"]["name"], call["function"]["arguments"], call["id"])
        for call in message.get("tool_calls") or ()
    ]
    return Reply(message["content"] or "", calls) if calls else Reply(answer=message["content"])


def as_recorded(message):
    calls = [(c.id, c.tool, json.loads(c.args)) for c in reply_of(message).calls]
    return message["role"], message["content"] or "", message.get("tool_call_id") or calls


def as_rebuilt(message):
    if message.role == "tool":
        return "tool", message.text, message.calls[0].provider_id
    return message.role, message.text, [(c.provider_id, c.tool, c.args) for c in message.calls]


@pytest.mark.parametrize(("name", "count"), [("airline_gpt4o", 200), ("retail", 100)])
@pytest.mark.sweep
async def test_tau_bench_is_rebuilt_and_replays(memory, debugger, shared_data, name, count):
    file = shared_data / "transcripts" / f"taubench_{name}.json.gz"
    conversations = [record["traj"] for record in json.loads(gzip.decompress(file.read_bytes()))]
    assert len(conversations) == count
    await rebuild_and_replay(memory, debugger, conversations)


async def test_our_own_conversations_are_rebuilt_and_replay(memory, debugger):
    file = Path(__file__).parents[1] / "importers/samples/transcripts/taubench_library.json"
    conversations = [record["traj"] for record in json.loads(file.read_text())]
    await rebuild_and_replay(memory, debugger, conversations)


async def rebuild_and_replay(memory, debugger, conversations):
    for messages in conversations:
        agent, runs = agent_of(messages), [None]
        for message in messages:
            if message["role"] == "user":
                runs.append(await memory.run(agent, message["content"], continues=runs[-1]))

        # The last run asks for one reply more than was recorded.
        seen = (await debugger.at(runs[-1], len(runs[-1].steps) + 1)).prompt
        rebuilt = [("system", seen.instructions, []), *map(as_rebuilt, seen.messages)]
        assert rebuilt == list(map(as_recorded, messages))
        for run in runs[1:]:
            assert (await debugger.replay(run, agent)).status == "same"
