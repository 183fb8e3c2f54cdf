"""What judging costs, and the budget that stops it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from backtrail.engine.models.settings import Price

_GENAI_PROVIDERS = {"gemini": "google", "openai-chat": "openai"}
_SAMPLE_TOKENS = 10_000
"""Prices are asked for this many, since some rise for a very long prompt."""


def list_price(model: str) -> Price | None:
    """Return the public price of the model `API:NAME`, if genai-prices is here and knows it."""
    api, _, name = model.partition(":")
    try:
        from genai_prices import Usage, calc_price

        usage = Usage(input_tokens=_SAMPLE_TOKENS, output_tokens=_SAMPLE_TOKENS)
        found = calc_price(usage, name, provider_id=_GENAI_PROVIDERS.get(api, api))
    except (ImportError, LookupError):
        return None
    samples = 1e6 / _SAMPLE_TOKENS
    return Price(float(found.input_price) * samples, float(found.output_price) * samples)


class Budget:
    """An amount to spend. Work starts only if the most that it can cost is still there."""

    def __init__(self, amount: float) -> None:
        self._left, self._held = amount, list[float]()
        self._released = asyncio.Condition()

    @asynccontextmanager
    async def holding(self, most: float) -> AsyncIterator[bool]:
        """Set an amount aside during the block, and yield whether there was enough."""

        def fits() -> bool:
            return sum(self._held) + most <= self._left

        async with self._released:
            await self._released.wait_for(lambda: fits() or not self._held)
            granted = fits()
            self._held.append(held := most if granted else 0)
        try:
            yield granted
        finally:
            self._held.remove(held)
            async with self._released:
                self._released.notify_all()

    def spend(self, amount: float) -> None:
        """Count what some work really cost."""
        self._left -= amount
