"""Read a provider's response as a Reply, or as the reason why it is none."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic_core import from_json

from backtrail.engine.models import lenient
from backtrail.engine.models.draft import Draft, Piece
from backtrail.engine.models.protocol import BadReply
from backtrail.engine.models.reply import Call, Reply
from backtrail.engine.models.settings import Price
from backtrail.engine.models.stop_reasons import unfinished
from backtrail.events import Json, Usage
from backtrail.events.errors import make_error

_CALL_AS_TEXT = re.compile(
    r"^(?:<tool_call>|\[TOOL_CALLS]|<\|python_tag\|>|<function=)[\s\[{]*"
    r'(?:"name":\s*"|<function=)?([\w-]+)',
    re.MULTILINE,
)
"""How open models write a call. It is left in the text when the server fails to parse it."""


def read(
    draft: Draft, pieces: Sequence[Piece], schema: Json, read_action: Callable[[str], Reply] | None
) -> Reply | BadReply:
    """Return a finished stream as a reply. `read_action` parses the JSON mode's."""
    text = "".join(piece.text for piece in pieces if piece.kind == "text")
    calls = [_call(piece) for piece in pieces if piece.kind == "call"]
    if error := unfinished("refusal" if draft.refusal else draft.stop, bool(calls)):
        return BadReply(error, text or draft.refusal)
    if calls:
        return Reply(text, calls)
    if not text.strip():
        message = "The reply was empty. Call a tool, or give the answer."
        return BadReply(make_error("thought", "bad_output", "EmptyReply", message))
    if (leaked := _CALL_AS_TEXT.search(text)) and leaked[1] in draft.tools and "```" not in text:
        message = f"The call of {leaked[1]} came as text, so it was not made."
        return BadReply(make_error("thought", "bad_output", "MalformedReply", message), text)
    try:
        reply = read_action(text) if read_action else Reply(answer=text.lstrip("\n"))
        if schema is not None and isinstance(reply.answer, str):
            reply.answer = _typed(reply.answer, schema)
    except ValueError as cause:
        message = f"The reply is not the JSON that was asked for: {cause}."
        return BadReply(make_error("thought", "bad_output", "InvalidJson", message), text)
    return reply


def _typed(answer: str, schema: Json) -> Json:
    if schema.get("type") != "string":
        return lenient.parse(answer)
    with suppress(ValueError):  # models leave out the quotes around a lone string
        if isinstance(text := from_json(answer), str):
            return text
    return answer.strip()


def _call(piece: Piece) -> Call:
    name = piece.tool.strip().removeprefix("functions.")  # no tool's own name has a dot
    return Call(name or "unnamed", piece.arguments, piece.call_id)


def billed(
    reply: Reply | BadReply,
    draft: Draft,
    price: Price | None,
    list_price: Callable[[Draft], float | None],
) -> Reply | BadReply:
    """Return the reply with its usage, and its cost if that is known."""
    used, cost = draft.tokens, None
    usage = Usage(input_tokens=used.input, output_tokens=used.output, cached_tokens=used.cache_read)
    if used.input or used.output:
        cost = price.of(usage, used.cache_write) if price else list_price(draft)
    elif price and not any(price):
        cost = 0.0
    return replace(reply, usage=usage, cost=cost)
