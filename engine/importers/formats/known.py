"""The formats that can be imported."""

from backtrail.engine.importers.fields import Fields
from backtrail.engine.importers.formats import (
    adk,
    atif,
    codex,
    gemini,
    inspect_ai,
    langfuse,
    langsmith,
    mini_swe_agent,
    mlflow,
    openai_agents,
    openhands,
    opentelemetry,
    phoenix,
    pi,
    pydantic_ai,
    streams,
    swe_agent,
    transcripts,
)
from backtrail.engine.importers.formats.format import Format, Origin

FORMATS = (
    codex.FORMAT,
    pi.FORMAT,
    gemini.FORMAT,
    streams.CLAUDE_CODE,
    langfuse.FORMAT,
    langsmith.FORMAT,
    mlflow.FORMAT,
    openai_agents.FORMAT,
    phoenix.FORMAT,
    inspect_ai.FORMAT,
    atif.FORMAT,
    adk.FORMAT,
    openhands.EVENTS,
    openhands.RUNS,
    swe_agent.FORMAT,
    mini_swe_agent.FORMAT,
    pydantic_ai.MESSAGES,
    pydantic_ai.RUNS,
    opentelemetry.FORMAT,
    streams.MESSAGES,
    transcripts.FORMAT,
)
"""The first to claim a record reads it, so the most general come last."""

_WITH_MESSAGES = (
    gemini.FORMAT,
    inspect_ai.FORMAT,
    mini_swe_agent.FORMAT,
    pydantic_ai.RUNS,
    transcripts.FORMAT,
)
"""A record with `messages` is a whole conversation, whatever its other fields are called."""

NAMES = ", ".join(dict.fromkeys(each.name for each in reversed(FORMATS)))
COLUMNS = [name for each in FORMATS for name in each.columns.split()]


def format_of(record: Fields, origin: Origin) -> Format | None:
    """Return the format that recognises the record."""
    if "messages" in record:
        return next((each for each in _WITH_MESSAGES if each.claims(record, origin)), None)
    # A file's spans or rows mostly have the same fields, which spares asking every other format.
    if (
        origin.latest
        and record.keys() == origin.latest[0]
        and origin.latest[1].claims(record, origin)
    ):
        return origin.latest[1]
    for each in FORMATS:
        if each.claims(record, origin):
            origin.latest = (set(record), each) if each.join and not each.is_generic else None
            return each
    return None
