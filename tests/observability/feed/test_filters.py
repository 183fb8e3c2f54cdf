import json

from backtrail import Feed, projection
from backtrail.engine.nats import fetch
from support.agents import scripted
from support.feed import published
from support.names import FEED_STREAM

clerk = scripted(name="clerk")
RUNS = {"a1": ("acme", {"seats": 7}), "a2": ("acme", None), "b": ("bolt", {"seats": 7})}


async def run_all(engine):
    for run_id, (tenant, metadata) in RUNS.items():
        await engine.run(clerk, "go", id=run_id, tenant=tenant, metadata=metadata)


async def test_every_event_carries_its_runs_tenant_and_metadata(engine):
    await run_all(engine)
    async with Feed(engine, commands=False):
        events = await published(engine)
    assert {event["subject"] for event in events} == RUNS.keys()
    for event in events:
        found = event["tenant"], json.loads(event.get("metadata", "null"))
        assert found == RUNS[event["subject"]]


async def test_a_feed_publishes_only_the_chosen_runs_and_hides_none_from_another(engine):
    await run_all(engine)
    async with Feed(engine, commands=False, tenant="acme", metadata={"seats": "7"}):
        pass
    batches = fetch.between(engine.log.requester, FEED_STREAM, ">", 0, 1000)
    assert {json.loads(data)["subject"] async for batch in batches for _, data in batch} == {"a1"}
    async with Feed(engine, commands=False):
        assert {event["subject"] for event in await published(engine)} == RUNS.keys()


async def test_each_filter_of_a_projection_has_its_own_state(timeless):
    def tenants(recorded, state):
        state[recorded.run_id] = recorded.tenant

    await run_all(timeless)
    for options, state in [
        ({"tenant": "acme"}, {"a1": "acme", "a2": "acme"}),
        ({"tenant": "bolt"}, {"b": "bolt"}),
        ({"metadata": {"seats": 7}}, {"a1": "acme", "b": "bolt"}),
        ({"tenant": "acme", "metadata": {"seats": 8}}, {}),
    ]:
        view = projection(tenants, **options)
        await view.catch_up(timeless)
        assert await view.state(timeless) == state
