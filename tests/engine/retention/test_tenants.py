import pytest

from backtrail import Engine, Retention
from backtrail.engine.log.protocol import WasForgotten
from backtrail.errors import InvalidInput
from support.nats import stop_embedded
from support.retention import MARKER, holding_marker


def errands(text):
    return [[tool, text] for tool in ("look", "pay", "ask")]


async def test_a_tenant_goes_whole_and_another_keeps_its_runs_and_keys(home, shop):
    async with Engine(home=home) as engine:
        retention = Retention(engine)
        await engine.run(shop.agent, errands(MARKER), id="a1", tenant="acme")
        await retention.archive(0)
        await engine.run(shop.agent, errands(f"{MARKER} 2"), id="a2", tenant="acme")
        theirs = await engine.run(shop.agent, errands("7"), id="g1", tenant="acme-2")
        nobodys = await engine.run(shop.agent, [], id="n1", metadata={"tenant": "acme"})

        assert len((await retention.forget(tenant="acme", dry_run=True)).runs) == 4
        done = await retention.forget(tenant="acme")
        assert (len(done.runs), done.keys) == (4, 2)
        for run_id in done.runs:
            with pytest.raises(WasForgotten):
                await engine.load(run_id)
        assert (await engine.load("g1"), await engine.load("n1")) == (theirs, nobodys)
        await engine.run(shop.agent, errands("7"), tenant="acme-2")
        assert shop.paid.count("7") == 1
    stop_embedded(home)
    assert holding_marker(home) == []


async def test_an_unknown_tenant_or_an_open_run_erases_nothing(engine, retention, shop):
    await engine.run(shop.agent, [], id="ended", tenant="acme")
    await engine.run(shop.agent, [["gated", "7"]], id="open", tenant="acme")
    for asked, cause in [("acne", "No run has the tenant"), ("acme", "'open' is waiting")]:
        with pytest.raises(InvalidInput, match=cause):
            await retention.forget(tenant=asked)
    with pytest.raises(InvalidInput, match="but not both"):
        await retention.forget("ended", tenant="acme")
    assert (await engine.load("ended")).ended
