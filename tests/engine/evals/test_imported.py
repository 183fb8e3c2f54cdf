import json

import pytest

from backtrail import Agent, Call, InvalidInput, Review, import_files, tools_from_schemas
from backtrail.testing import ScriptedModel
from support.airline import Airline

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}}
OFFER = "I can refund 40 dollars to your card. Shall I go ahead with that?"


def refund(amount):
    return Call("refund", {"amount": amount})


@pytest.fixture
def scripted(tmp_path):
    (tmp_path / "tools.json").write_text(
        json.dumps([{"type": "function", "function": {"name": "refund", "parameters": AMOUNT}}])
    )
    tools = tools_from_schemas(tmp_path / "tools.json")
    return lambda *turns, **options: Agent("new", ScriptedModel(*turns), tools=tools, **options)


@pytest.fixture
async def chats(memory, tmp_path):
    def chat(name, amount):
        call = {"id": "a", "function": {"name": "refund", "arguments": f'{{"amount": {amount}}}'}}
        messages = [
            {"role": "system", "content": "Old rules."},
            {"role": "user", "content": f"Refund me, {name}."},
            {"role": "assistant", "content": OFFER},
            {"role": "user", "content": "Yes."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "ok"},
            {"role": "assistant", "content": "Anything else?"},
            {"role": "user", "content": "No."},
            {"role": "assistant", "content": "Goodbye."},
        ]
        expected = [{"name": "refund", "arguments": {"amount": 40}}]
        run = {"id": name, "success": amount == 40, "expected": expected, "messages": messages}
        return json.dumps(run)

    (tmp_path / "runs.jsonl").write_text(f"{chat('bad', 400)}\n{chat('good', 40)}")
    await import_files(memory.log, tmp_path / "runs.jsonl")


@pytest.mark.usefixtures("chats")
async def test_the_history_is_kept_up_to_the_step_at_fault(debugger, scripted):
    agent = scripted(None, refund(40), "It is on its way.", instructions="New rules.")
    result = await debugger.evaluate(agent)
    assert (result.fixed, result.still_passing) == (["bad"], ["good"])
    prompt = agent.prompt(agent.model.seen[0])
    assert [message.text for message in prompt.messages][1:] == [OFFER, "Yes."]

    result = await debugger.evaluate(agent := scripted(None, "I will not."))
    assert (result.inconclusive, result.broken) == (["bad"], ["good"])
    assert "Old rules." in [m.text for m in agent.prompt(agent.model.seen[0]).messages]


@pytest.mark.usefixtures("chats")
@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        (OFFER.replace("with that", "now"), "fixed"),
        (OFFER.replace("40", "30"), "inconclusive"),
        (OFFER.replace("can", "can not"), "inconclusive"),
        ("What is your order's number?", "inconclusive"),
    ],
)
async def test_a_users_turn_is_used_only_while_it_answers(debugger, scripted, said, verdict):
    agent = scripted(said, refund(40), "Anything else?", "Bye.")
    [case] = (await debugger.evaluate(agent, runs=["bad"], from_start=True)).cases
    assert (case.verdict, len(agent.model.seen)) == (verdict, 4 if verdict == "fixed" else 1)


@pytest.mark.usefixtures("chats")
async def test_a_fork_of_an_import_sends_one_system_prompt(debugger, scripted):
    agent = scripted(None, "No.")
    await debugger.fork("bad", agent, at=1, instructions="New rules.")
    assert "system" not in [message.role for message in agent.prompt(agent.model.seen[0]).messages]


@pytest.mark.parametrize("text", ["{", "3", "[3]", "[{}]", '[{"name": "a", "parameters": 3}]'])
def test_a_bad_file_of_schemas_is_refused(tmp_path, text):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(InvalidInput, match="JSON list of tools"):
        tools_from_schemas(tmp_path / "tools.json")


@pytest.mark.sweep
async def test_the_airline_runs(memory, debugger, shared_data):
    file = shared_data / "transcripts" / "taubench_airline_gpt4o.json.gz"
    airline = await Airline.imported(memory, Review(memory), file)
    failed = airline.runs.keys() - airline.passed

    for from_start in (False, True):
        same = await debugger.evaluate(airline.agent(airline.repeats), from_start=from_start)
        print(same.variants[0].counts)
        assert (set(same.still_passing), set(same.still_failing)) == (airline.passed, failed)

    better = await debugger.evaluate(airline.agent(airline.follows_twin))
    with_twin = {name for name in failed if airline.runs[name].task in airline.twins}
    print(better.variants[0].counts, f"{len(with_twin)} failed runs have a successful twin")
    assert set(better.still_passing) == airline.passed
    assert set(better.fixed) <= with_twin
    assert len(better.fixed) > len(with_twin) / 2


@pytest.mark.usefixtures("chats")
async def test_another_agents_imports_are_not_sent_to_the_model(memory, debugger, scripted):
    await memory.run(scripted("Hello."), "Hi.", id="own")
    result = await debugger.evaluate(agent := scripted("Hello."))
    assert [case.run for case in result.cases] == ["own"]
    assert [run.input for run in agent.model.seen] == ["Hi."]
