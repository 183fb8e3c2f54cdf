"""A tenant's report and modes are the same whatever other tenants and the team do."""

import pytest

from backtrail.engine.review.review import Review
from backtrail.observability.console.tenant_review import TenantReview
from support.console_app import clerk

pytestmark = pytest.mark.sweep


async def test_nothing_of_another_tenant_changes_what_a_tenant_reads(engine):
    async def fail(tenant, message):
        await engine.run(clerk, [["complain", {"message": message}]], tenant=tenant)

    async def read(review):
        modes = await review.modes(tenant="acme")
        details = [await review.mode(mode.id, tenant="acme") for mode in modes]
        return await review.report(tenant="acme"), details, await review.runs(tenant="acme")

    alike = "the parcel for the {} depot was not found"
    await fail("acme", alike.format("northern"))
    await fail("acme", "the lift is stuck")
    writes = [["echo", {"value": 1}], ["reserve", {"item": "lamp"}]]
    wanted = [{"name": "reserve", "arguments": {"item": "desk"}}]
    await engine.verdict(await engine.run(clerk, writes, tenant="acme", expected=wanted), False)
    team, own = Review(engine), TenantReview(engine, "acme")
    alone = await read(own)
    assert alone == await read(team)
    assert len(alone[1]) == 3

    for word in ("zebra", "zenith", "zephyr", "zodiac"):
        await fail("zeta", alike.format(word))
    await fail("zeta", "the lift is stuck")
    assert "zebra" in repr(await read(team))  # the team's mode holds both tenants' errors
    first, *others = (mode.id for mode in await team.modes())
    await team.note(first, title="Zeta's trouble", cause="Zeta's depots")
    await team.merge(first, *others)
    await team.ignore(first, reason="Zeta is leaving")
    assert await read(own) == await read(TenantReview(engine, "acme")) == alone

    await fail("acme", "the van has no fuel")
    assert len(await own.modes(tenant="acme")) == 4
    assert await TenantReview(engine, "nobody").modes(tenant="nobody") == []
