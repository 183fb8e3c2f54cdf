"""How a call's result is worded for the model."""

from backtrail.events import TRANSIENT_KINDS, Action, Error, Observation, ToolSchema
from backtrail.events.attachments import Attachment, detached
from backtrail.events.values import as_text

READ_RESULT = ToolSchema.model_construct(
    name="read_result",
    description="Read part of an earlier result that was shortened or summarised.",
    parameters={
        "type": "object",
        "properties": {
            "result": {"type": "string", "description": "Its name, such as 0:c3-1."},
            "start": {"type": "integer", "description": "The first character to read."},
        },
        "required": ["result"],
    },
    effect="read",
)
"""Offered once a prompt leaves something out."""

_PREFACES = {
    "fallback": "[{called} failed. This is from its fallback, {answered}.]\n",
    "last_good": "[{called} failed. This is its last good result, and may be stale.]\n",
    "key": "[This was done before, and was not repeated. Its result was:]\n",
}


def shown_result(
    action: Action, result: Observation | None, limit: int, name: str
) -> tuple[str, list[Attachment], bool]:
    """Return a result's text and attachments for the model, and whether the text is shortened."""
    if result is None:
        return "No result was recorded.", [], False
    whole, attachments = full_text(result)
    text = shorten(whole, limit, name)
    if (error := result.error) is None:
        preface = _PREFACES.get(result.source, "")
        text = preface.format(called=action.tool, answered=result.tool) + text
    elif action.effect is not None or error.layer != "tool":  # else imported: keep its own words
        if result.write_outcome == "made" and action.effect != "read":
            advice = "The action did take effect. Do not repeat it."
        elif error.kind in TRANSIENT_KINDS:
            advice = "Trying again later may help."
        else:
            advice = "Trying the same call again will not help."
        text = f"Error ({error.kind}): {_named(error)}{text}\n{advice}"
    return text, attachments, len(whole) > limit


def _named(error: Error) -> str:
    """Return the error's class as a prefix if its kind is vague: a KeyError says only the key."""
    is_vague = error.layer == "tool" and error.kind in ("internal", "unknown")
    return f"{error.type}: " if is_vague and error.lacks_its_class else ""


def full_text(result: Observation) -> tuple[str, list[Attachment]]:
    """Return a result's whole text, with its attachments taken out and listed beside it."""
    if result.error:
        return result.error.message, []
    found: list[Attachment] = []
    text = as_text(result.output)
    if not isinstance(result.output, str) and '"media_type":' in text:
        text = as_text(detached(result.output, found))
    return text, found


def shorten(text: str, limit: int, name: str = "") -> str:
    """Cut the middle out of a long text. With a result's `name`, say how to read the rest."""
    if len(text) <= limit:
        return text
    head, tail = limit * 3 // 4, limit // 4
    rest = f" To read them, call {READ_RESULT.name} with {name} from {head}." if name else ""
    left_out = f"{len(text) - head - tail:,} of {len(text):,} characters left out here."
    return f"{text[:head]}\n[Shortened: {left_out}{rest}]\n{text[len(text) - tail :]}"
