"""The prompt, and the short-term memory that holds it to a budget."""

import gc
import weakref
from dataclasses import replace
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from backtrail import Agent, Call, Engine, Limits, Reply, ToolError, tool
from backtrail.engine.runtime.backend import Backend
from backtrail.events import Corrected
from backtrail.projections.prompt.results import shown_result
from backtrail.projections.run.evolve import evolve
from support.agents import of_type, scripted


@tool(effect="read")
async def fetch(n: int, size: int = 300, letter: str = "x") -> dict:
    if n % 7 == 3:
        raise ToolError(f"no page {n}", kind="not_found")
    return {"page": n, "text": letter * size}


def afresh(run):
    """The same state, with nothing carried over from its earlier turns."""
    steps, earlier = [replace(s) for s in run.steps], tuple(replace(r) for r in run.earlier)
    return replace(run, steps=steps, earlier=earlier)


def watched(turns, prompts, **limits):
    async def model(run):
        prompts.append(agent.prompt(run))
        assert len(run.steps) > 50 or prompts[-1] == agent.prompt(afresh(run))
        calls = turns[len(run.steps)] if len(run.steps) < len(turns) else []
        return Reply(calls=calls, answer=None if calls else "done", next_intent="Read on.")

    agent = Agent(
        "reader",
        model,
        tools=[fetch, tool(lambda: "receipt-7", name="pay")],
        limits=Limits(**limits),
    )
    return agent


def assert_paired(prompt):
    expected = []
    for message in prompt.messages:
        if message.role == "tool":
            assert message.calls[0] == expected.pop(0)
        else:
            assert not expected
            expected = list(message.calls)
    assert not expected


async def test_a_thousand_steps_stay_under_budget_with_a_stable_prefix(timeless):
    prompts, turns = [], [[Call("pay")], *([Call("fetch", {"n": n})] for n in range(999))]
    run = await timeless.run(watched(turns, prompts, steps=1000, prompt_tokens=4000), "Read all.")

    assert run.status == "completed"
    assert max(prompt.tokens for prompt in prompts) <= 4000
    changed = sum(b.messages[: len(a.messages)] != a.messages for a, b in pairwise(prompts))
    assert changed == len(await of_type(timeless, run, "compacted")) < 150
    task, summary = (message.text for message in prompts[-1].messages[:2])
    assert task == "Read all."
    for kept in (
        "pay {} -> receipt-7",
        "To do:\nRead on.",
        "fetch.page = 9",
        "not_found: no page 9",
    ):
        assert kept in summary


@given(
    st.lists(st.lists(st.integers(0, 4000), min_size=1, max_size=10), max_size=6),
    st.integers(1500, 6000),
    st.sampled_from("x字"),
)
async def test_no_cut_parts_a_result_from_its_call(sizes, budget, letter):
    turns = [
        [
            Call("fetch", {"n": 10 * step + n, "size": size, "letter": letter})
            for n, size in enumerate(turn)
        ]
        for step, turn in enumerate(sizes)
    ]
    prompts, last = [], None
    agent = watched(turns, prompts, prompt_tokens=budget)
    async with Engine(backend=Backend()) as engine:
        for turn in range(3):
            last = await engine.run(agent, f"Task {turn}.", continues=last)
            assert last.status == "completed"
    for prompt in prompts:
        assert prompt.tokens <= budget
        assert_paired(prompt)
    assert "Task 2." in [message.text for message in prompts[-1].messages]


async def test_a_result_is_worded_once_however_long_the_run(timeless, monkeypatch):
    worded = []
    monkeypatch.setattr(
        "backtrail.projections.prompt.messages.shown_result",
        lambda *call: worded.append(call) or shown_result(*call),
    )

    async def model(run):
        agent.prompt(run)
        return Reply(calls=[Call("fetch", {"n": n}) for n in range(len(run.steps), 20)[:1]])

    agent = Agent("reader", model, tools=[fetch], limits=Limits(prompt_tokens=50_000))
    assert len((await timeless.run(agent, "go")).steps) == len(worded) == 20


async def test_each_correction_of_an_old_result_reaches_the_prompt(timeless):
    gated = tool(lambda: None, name="pay", approve=True)
    agent = scripted(Call("fetch", {"n": 1}), Call("pay"), tools=[fetch, gated])
    run = await timeless.run(agent, "go")
    for text in "first", "second":
        agent.prompt(run)
        run = evolve(run, Corrected(at=0, call_id="c1-1", output=text))
        assert agent.prompt(run).messages[2].text == text


async def test_a_prompt_is_not_kept_once_its_run_is_let_go(timeless):
    agent = scripted(Call("fetch", {"n": 1}), tools=[fetch])
    run = await timeless.load(await timeless.run(agent, "go"))
    result = weakref.ref(agent.prompt(run).messages[2])
    assert result()
    del run
    gc.collect()
    assert result() is None


async def test_the_model_is_told_the_class_of_a_tools_own_exception(timeless):
    agent = scripted(Call("look"), tools=[tool(lambda: {}["dob"], name="look", effect="read")])
    shown = agent.prompt(await timeless.run(agent)).messages[1]
    assert shown.text.startswith("Error (internal): KeyError: 'dob'")


async def test_a_budget_that_nothing_can_meet_is_a_named_failure(timeless):
    run = await timeless.run(
        scripted(instructions="x" * 9000, limits=Limits(prompt_tokens=1000)), "go"
    )
    assert run.error.type == "PromptLimit"


async def test_the_model_can_read_the_rest_of_a_shortened_result(timeless):
    text = "".join(f"{n:05}" for n in range(1000))
    rest = Call("read_result", {"result": "0:c1-1", "start": 750})
    agent = scripted(
        Call("dump"),
        rest,
        tools=[tool(lambda: text, name="dump")],
        limits=Limits(result_chars=1000),
    )
    shown = agent.prompt(await timeless.run(agent))

    assert "call read_result with 0:c1-1 from 750" in shown.messages[1].text
    assert shown.messages[3].text == f"{text[750:1670]}\n[It goes on from 1670, up to 5000.]"
    assert [each.name for each in shown.tools] == ["dump", "read_result"]


async def test_a_long_input_counts_once_against_the_budget(timeless):
    agent = scripted(instructions="x" * 300, limits=Limits(prompt_tokens=4000))
    run = await timeless.run(agent, "字" * 9000)
    assert run.status == "completed"
    assert agent.prompt(run).tokens <= 4000
