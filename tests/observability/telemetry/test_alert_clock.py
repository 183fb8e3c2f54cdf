from contextlib import aclosing

from backtrail.engine.runtime.backend import Backend
from backtrail.observability.telemetry.alerts.webhook import Alert, Webhook
from backtrail.observability.telemetry.settings import read_settings
from support.agents import Clock


async def test_a_clock_that_steps_back_does_not_prolong_a_cooldown(webhook):
    clock, alert = Clock(), Alert("breaker_open", "carrier", "It is open.")
    async with aclosing(Webhook(Backend(clock=clock), read_settings())) as sender:
        for step in (0, 1, -86_400, 1):
            clock.now += step
            await sender.send(alert)
    assert len(webhook.messages("breaker_open")) == 2
