"""State is a pure function of the log."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail import Agent, Ask, Call, Engine, Reply, Retry, ToolError, tool
from backtrail.events import DataEdited
from backtrail.projections.run.chain import Chain
from backtrail.projections.run.evolve import evolve, fold
from backtrail.projections.run.state import RunState
from support.nats import NatsServer

VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
BEHAVIOURS = st.sampled_from(["fine", "fine", "slow", "refuse", "busy", "break", "ask"])
CALLS = st.builds(
    lambda name, how, value: Call(name, {"how": how, "value": value}),
    st.sampled_from(["read", "idempotent", "write", "gated", "missing"]),
    BEHAVIOURS,
    VALUES,
)


async def behave(how: str, value: object):
    kinds = {"refuse": "business_rule", "busy": "rate_limit", "break": "network"}
    if how in kinds:
        raise ToolError(repr(value), kind=kinds[how])
    await asyncio.sleep(0.002 * (how == "slow"))
    return Ask("Well?") if how == "ask" else value


QUICK = {"on": {"transient": Retry(2, backoff=0.001)}, "breaker": None}
TOOLS = [
    *(
        tool(behave, name=effect, effect=effect, **QUICK)
        for effect in ("read", "idempotent", "write")
    ),
    tool(behave, name="gated", approve=True, **QUICK),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@given(turns=st.lists(st.lists(CALLS, min_size=1, max_size=4), max_size=4), approve=st.booleans())
def test_state_rebuilt_from_the_log_equals_live_state(server, turns, approve):
    shown = []

    async def model(run):
        shown.append(run)
        return Reply(calls=turns[len(run.steps)] if len(run.steps) < len(turns) else [])

    async def main():
        agent = Agent("random", model, tools=TOOLS)
        async with Engine(home=server.folder / "home", url=server.url) as engine:
            run = await engine.run(agent, "go")
            while not run.ended:
                assert await engine.load(run) == run
                wait = run.waiting[0]
                if wait.reason == "approval":
                    await (engine.approve if approve else engine.reject)(run, wait.call_id)
                elif wait.reason == "in_doubt":
                    await engine.resolve(run, wait.call_id, happened=True)
                else:
                    await engine.send(run, "Yes.", call_id=wait.call_id)
                run = await engine.run(agent, id=run.id)
            return run, await engine.events(run)

    run, events = asyncio.run(main())

    assert run.status == "completed"
    for state in [*shown, run]:
        assert fold(RunState(run.id), events[: state.events]) == state


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans())))
def test_no_version_of_a_chain_changes_another(operations):
    versions = [(Chain(), [])]
    for item, (version, index, append) in enumerate(operations):
        chain, model = versions[version % len(versions)]
        if append or not model:
            versions.append((chain.appended(item), [*model, item]))
        else:
            at = index % len(model)
            versions.append((chain.replaced(at, item), [*model[:at], item, *model[at + 1 :]]))
    for chain, model in versions:
        assert (list(chain), len(chain), chain[-2:], chain[::-1]) == (
            model,
            len(model),
            model[-2:],
            model[::-1],
        )


def test_a_change_of_data_may_hold_only_what_was_added():
    state = RunState("r", data={"rows": [1], "notes": "a", "seen": {"x": 1}, "none": None})
    added = {"rows+": [2], "notes+": "b", "seen+": {"y": 2}, "none+": [3]}
    whole = {"rows": [1, 2], "notes": "ab", "seen": {"x": 1, "y": 2}, "none": [3]}
    assert evolve(state, DataEdited(at=0, data=added)).data == whole
    assert state.data["rows"] == [1]
