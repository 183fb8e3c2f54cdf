"""Counts the model requests that a node, a guardrail or a tool makes, with their cost."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial

from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.flows.record import Perform
from backtrail.engine.models.reply import Reply
from backtrail.events import Json, Usage
from backtrail.tools.context import ToolContext

replies: ContextVar[list[Reply] | None] = ContextVar("replies", default=None)
"""The replies so far in the node, guardrail or tool that this code runs in."""


def count(reply: Reply) -> None:
    """Note a reply that was given inside recorded work or a call."""
    if (so_far := replies.get()) is not None:
        so_far.append(reply)


async def record_requests(
    flow: Coroutine,
    key: str,
    work: Callable[[], Awaitable[Json]],
    asks_model: bool = False,
    ends_turn: bool = False,
) -> Json:
    """Do some work once, and make a Thought of each model request in it.

    The first Thought holds the work's result and the later replies, so a crash loses none.
    """

    async def counted_work() -> object:
        made: list[Reply] = []
        replies.set(made)
        try:
            stored = {"value": await work()}
        except Exception:
            flow.asides += made  # they were paid for all the same
            raise
        if later := made[1:]:
            stored["later"] = [[r.thought, r.model, r.usage, r.cost] for r in later]
        return replace(made[0], answer=stored) if made else stored

    stored = await flow.record(key, counted_work, asks_model, ends_turn)
    for later in stored.get("later", ()):
        await flow.record(f"a later request of {key}", partial(_as_reply, *later), asks_model=True)
    return stored["value"]


async def _as_reply(text: str, model: str, usage: Json, cost: float | None) -> Reply:
    return Reply(text, model=model, usage=usage and Usage(**usage), cost=cost)


def counted(flow: Coroutine, perform: Perform) -> Perform:
    """Return an attempt whose model requests become Thoughts, once its step has ended."""

    async def attempt(ctx: ToolContext, args: dict[str, Json]) -> object:
        made: list[Reply] = []
        replies.set(made)
        try:
            return await perform(ctx, args)
        finally:
            flow.asides += made

    return attempt


def cost_of(model: str, usage: Usage, cache_writes: int = 0) -> float | None:
    """Return the list price of one request in US dollars, or None if it is unknown."""
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=cache_writes,
    )
    with suppress(ValueError):
        if _has_price(model) and (usage.input_tokens or usage.output_tokens):
            return float(genai_prices.calc_price(counts, model).total_price)
    return None


@lru_cache(maxsize=256)
def _has_price(model: str) -> bool:
    """Cached, because a search that finds nothing goes through every provider."""
    import genai_prices

    with suppress(LookupError):
        return bool(genai_prices.calc_price(genai_prices.Usage(), model))
    return False
