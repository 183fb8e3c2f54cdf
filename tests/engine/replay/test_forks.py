import json
from dataclasses import replace

import pytest

from backtrail import Agent, Call, Reply, Step, Workflow, import_files, ref, tool
from backtrail.errors import InvalidInput
from backtrail.testing import ScriptedModel
from support.agents import reasons, results, scripted
from support.order_desk import desk
from support.transcripts import asks, chat, user


@pytest.fixture
async def paid(memory, api):
    run = await memory.run(desk(api.url), "go", id="paid")
    assert api.paid == [{"17": 40}]
    return run


@pytest.mark.parametrize("step", [1, 2, 3, 4])
async def test_a_fork_pays_nothing_and_leaves_the_original(memory, debugger, api, paid, step):
    events = await memory.events(paid)

    fork = await debugger.fork(paid, desk(api.url), at=step)

    assert (fork.status, results(fork)) == ("completed", results(paid))
    assert (fork.fork.parent, fork.fork.step) == ("paid", step)
    assert fork.usage.input_tokens == 100 * (5 - step)
    assert (api.paid, await memory.events(paid)) == ([{"17": 40}], events)
    assert (await debugger.replay(fork, desk(api.url))).status == "same"
    assert (await debugger.diff(paid, fork)).same


async def test_a_different_write_is_held_unless_it_is_allowed(memory, debugger, api, paid):
    edit = {"at": 1, "results": {"lookup": 25}}

    held = await debugger.fork(paid, desk(api.url), **edit)
    assert (reasons(held), len(api.paid)) == (["approval"], 1)
    assert reasons(await memory.run(desk(api.url), id=held.id)) == ["approval"]

    allowed = await debugger.fork(paid, desk(api.url), allow=["refund"], **edit)
    assert (allowed.status, api.paid[1:]) == ("completed", [{"17": 25}])


async def test_edits(debugger, api, paid):
    agent = desk(api.url)

    moved = await debugger.fork(paid, agent, at=3, args={"c3-1": {"order": "18"}})
    assert api.requests[-1] == "GET /orders/18"
    assert (await debugger.diff(paid, moved)).divergence.aspect == "arguments"

    more = await debugger.fork(paid, agent, at=2, args={"refund": {"amount": 41}})
    assert (reasons(more), more.steps[1].actions[0].args["order"]) == (["approval"], "17")

    mused = await debugger.fork(paid, agent, at=2, thought="Hm.", instructions="Be firm.")
    seen = (await debugger.at(mused, 3)).prompt
    assert (seen.instructions, seen.messages[3].text) == ("Be firm.", "Hm.")
    assert (await debugger.at(mused, 1)).prompt.instructions == "Be kind."
    assert (await debugger.replay(mused, agent)).status == "same"
    assert len(api.paid) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": 9}, "no step 9"),
        ({"at": 4, "thought": "Hm."}, "nothing to edit"),
        ({"at": 2, "args": {"lookup": {}}}, r"Its calls are: c2-1 \(refund\)"),
        ({"at": 2, "args": {"": {"amount": "x"}}}, "is refused. Invalid arguments"),
        ({"at": 2, "args": {"": [1]}}, "must be a JSON object"),
        ({"at": 2, "allow": ["pay"]}, "no tool 'pay' to allow"),
        ({"at": 2, "model": "nonsense"}, "nonsense"),
        ({"at": 2, "id": "paid"}, "already a run 'paid'"),
    ],
)
async def test_a_bad_fork_stores_nothing(memory, debugger, api, paid, options, message):
    ends = await memory.log.ends()
    with pytest.raises(InvalidInput, match=message):
        await debugger.fork(paid, desk(api.url), **options)
    assert await memory.log.ends() == ends


async def test_no_later_event_of_a_parent_leaks_into_a_fork_of_a_fork(memory, debugger):
    echo = tool(lambda text: text, name="echo", effect="read")

    def saying(word):
        return scripted(*(Call("echo", {"text": f"{word} {n}"}) for n in range(1, 6)), tools=[echo])

    root = await memory.verdict(await memory.run(saying("root"), "go"), False)
    child = await debugger.fork(root, saying("child"), at=2)
    grandchild = await debugger.fork(child, saying("grand"), at=4)

    assert results(grandchild) == ["root 1", "child 2", "child 3", "grand 4", "grand 5"]
    stored = str(await memory.events(grandchild))
    assert not any(text in stored for text in ("root 2", "child 4", "verdict"))


async def test_a_fork_that_fails_undoes_nothing_of_its_parents(memory, debugger):
    undone = []
    book = tool(lambda: "booked", name="book", undo=lambda: undone.append(1))
    run = await memory.run(Agent("test", ScriptedModel(Call("book"), "Done."), tools=[book]), "go")
    failing = Agent("test", ScriptedModel(Call("book"), Reply(gave_up=True)), tools=[book])

    for options in {"at": 1}, {"at": 2}, {"at": 1, "thought": "Hm."}, {"at": 1, "results": {"": 1}}:
        assert (await debugger.fork(run, failing, **options)).status == "failed"
    assert undone == []


async def test_a_diff_aligns_steps(memory, debugger, api, paid):
    look, pay = Call("lookup", {"order": "17"}), Call("refund", {"order": "17", "amount": 40})
    model = ScriptedModel(look, Call("lookup", {"order": "9"}), pay, look, Reply(gave_up=True))
    other = await memory.run(desk(api.url, model=model), "go")

    found = await debugger.diff(paid, other)

    assert [(row.a, row.b) for row in found.rows] == [(1, 1), (None, 2), (2, 3), (3, 4)]
    assert (found.divergence.step, found.divergence.aspect) == (2, "decision")
    assert (found.a.outcome, found.b.outcome) == ("completed", "failed")
    assert [(w.step, w.tool, w.outcome) for w in found.b.writes] == [(3, "refund", "made")]
    assert (found.a.usage.input_tokens, found.a.cost) == (400, pytest.approx(0.04))


async def test_an_imported_run_is_shown_compared_and_forked(memory, debugger, tmp_path):
    cut_short = {"id": "r2", "messages": [user("Hi"), asks(("a", "lookup", '{"order": 1}'))]}
    (file := tmp_path / "runs.jsonl").write_text(f"{json.dumps(chat())}\n{json.dumps(cut_short)}")
    await import_files(memory.log, file)
    made = []
    lookup = tool(lambda order: made.append(order), name="lookup")
    agent = scripted(Call("lookup", {"order": 17}), tools=[lookup])

    assert [m.role for m in (await debugger.at("r1", 2)).prompt.messages][1:] == [
        "assistant",
        "tool",
    ]
    for step in 1, 2:
        fork = await debugger.fork("r1", agent, at=step)
        assert (fork.output, results(fork)) == ("done", ["shipped"])
    assert (await debugger.diff("r1", fork)).divergence.summary == "the outcomes differ"
    assert results(await debugger.fork("r2", agent, at=2)) == ["NoResult"]
    assert made == []
    with pytest.raises(InvalidInput, match="imported"):
        await debugger.replay("r1", replace(agent, name="imported"))


async def test_a_workflow_is_replayed_and_forked_with_an_edit(memory, debugger):
    def double(n: int) -> int:
        return 2 * n

    steps = [Step("a", double, {"n": ref("input")}), Step("b", double, {"n": ref("a")})]
    agent = Workflow("twice", steps, answer=ref("b")).agent()
    run = await memory.run(agent, 1)

    assert (await debugger.replay(run, agent, model=True)).status == "same"
    assert (await debugger.fork(run, agent, at=1, args={"": {"n": 5}})).output == 20
