"""What a session needs of an API."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from genai_prices import Usage, calc_price

from backtrail.engine.models.draft import Draft
from backtrail.engine.models.turns import ReplyPart, UserTurn
from backtrail.events import Json, ToolSchema

PICTURES = "image/png", "image/jpeg", "image/gif", "image/webp"
PDF = "application/pdf"
_USUAL_TIERS = None, "default", "standard"

Item = TypeVar("Item")


@dataclass(frozen=True)
class Options:
    """What differs from one request to the next, besides the prompt."""

    key: str
    max_tokens: int | None
    timeout: float
    may_think: bool
    """False in a round of calls that began without thinking."""
    streams: bool
    response_schema: Json


class Wire(ABC, Generic[Item]):
    """Writes turns as the items of one API's request, sends them, and folds the reply."""

    model: str
    vendor: str
    """As genai-prices names it."""
    url: str
    profile: Mapping[str, Any]
    """What Pydantic AI knows of the model."""
    media_types: Sequence[str] = (*PICTURES, PDF)
    optional: Sequence[str] = ()
    """The features of a request that some servers of this API refuse."""
    lacks: frozenset[str] = frozenset()
    """The features that this server has refused."""
    max_tokens: int | None = None
    """The default."""

    @property
    def binds_thinking(self) -> bool:
        """Whether the model refuses its own thinking once anything before it has changed."""
        return bool(self.profile.get("anthropic_binds_thinking_blocks"))

    @abstractmethod
    def head(self, instructions: str, tools: Sequence[ToolSchema]) -> Any:
        """Convert the part of a request that stays the same from turn to turn."""

    @abstractmethod
    def user(self, turn: UserTurn) -> list[Item]:
        """Convert the user's turn."""

    @abstractmethod
    def reply(self, parts: list[ReplyPart]) -> list[Item]:
        """Convert the model's turn."""

    @abstractmethod
    async def exchange(self, head: Any, items: list[Item], options: Options, draft: Draft) -> None:
        """Make one request, and fold its reply into the draft."""

    def load_prices(self) -> None:
        """Read the price list now, which takes too long for an event loop."""
        self.list_price(Draft(lambda text: None))

    def list_price(self, draft: Draft) -> float | None:
        """Return what a reply costs at the model's list price, if genai-prices knows that."""
        used, model = draft.tokens, draft.model or self.model
        tier = None if draft.tier in _USUAL_TIERS else str(draft.tier).lower()
        context = {"service_tier": tier, "speed": tier} if tier else None
        sellers: tuple[dict[str, Any], ...] = (
            {"provider_api_url": self.url},
            {"provider_id": self.vendor},
        )
        for seller in sellers:
            with suppress(LookupError, ValueError):
                usage = Usage(
                    input_tokens=used.input,
                    output_tokens=used.output,
                    cache_read_tokens=used.cache_read,
                    cache_write_tokens=used.cache_write,
                    cache_write_1h_tokens=used.cache_write_1h,
                )
                return float(calc_price(usage, model, price_context=context, **seller).total_price)
        return None
