"""Read a provider's response as a Reply, or as the reason why it is none."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_core import from_json

from backtrail.engine.models import lenient
from backtrail.engine.models.protocol import BadReply, Request
from backtrail.engine.models.reply import Call, Reply
from backtrail.engine.models.settings import Price
from backtrail.events import Json, Kind, Usage
from backtrail.events.errors import make_error

_UNFINISHED: dict[str | None, tuple[Kind, str, str]] = {
    "length": (
        "bad_output",
        "Truncated",
        "The reply was cut off at the limit that max_tokens sets. It must be shorter.",
    ),
    "content_filter": ("business_rule", "Refused", "The provider withheld the reply."),
    "error": ("bad_output", "MalformedReply", "The provider could not make sense of the reply."),
}
_MADE_UP_ID = "pyd_ai_"


def read(
    response: ModelResponse,
    request: Request,
    read_action: Callable[[str], Reply] | None,
    price: Price | None,
) -> Reply | BadReply:
    """Return the response as a reply, with its usage and cost. `read_action` parses JSON mode."""
    counted = response.usage
    usage = Usage(
        input_tokens=counted.input_tokens,
        output_tokens=counted.output_tokens,
        cached_tokens=counted.cache_read_tokens,
    )
    reply = _understood(response, request, read_action)
    return replace(reply, usage=usage, cost=_cost(response, usage, price))


def _understood(
    response: ModelResponse, request: Request, read_action: Callable[[str], Reply] | None
) -> Reply | BadReply:
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    calls = [_call(part) for part in response.parts if isinstance(part, ToolCallPart)]
    if unfinished := _UNFINISHED.get(response.finish_reason):
        refusal = (response.provider_details or {}).get("refusal", "")
        return BadReply(make_error("thought", *unfinished), text or str(refusal))
    if calls:
        return Reply(text, calls)
    if not text.strip():
        message = "The reply was empty. Call a tool, or give the answer."
        return BadReply(make_error("thought", "bad_output", "EmptyReply", message))
    try:
        reply = read_action(text) if read_action else Reply(answer=text.lstrip("\n"))
        if request.output_schema is not None and isinstance(reply.answer, str):
            reply.answer = _typed(reply.answer, request.output_schema)
    except ValueError as error:
        message = f"The reply is not the JSON that was asked for: {error}."
        return BadReply(make_error("thought", "bad_output", "InvalidJson", message), text)
    return reply


def _typed(answer: str, schema: Json) -> Json:
    if schema.get("type") != "string":
        return lenient.parse(answer)
    with suppress(ValueError):  # models leave out the quotes around a lone string
        if isinstance(text := from_json(answer), str):
            return text
    return answer.strip()


def _call(part: ToolCallPart) -> Call:
    given_id = "" if part.tool_call_id.startswith(_MADE_UP_ID) else part.tool_call_id
    name = part.tool_name.strip().removeprefix("functions.")  # no tool's own name has a dot
    return Call(name, lenient.arguments(part.args), given_id)


def _cost(response: ModelResponse, usage: Usage, price: Price | None) -> float | None:
    if not (usage.input_tokens or usage.output_tokens):
        return 0.0 if price and not any(price) else None
    if price:
        return price.of(usage)
    with suppress(LookupError, ValueError):
        return float(response.cost().total_price)
    return None
