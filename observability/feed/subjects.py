"""The feed's subjects. A name is always one token, whatever it holds."""

import re

from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.names import Names

_NOT_PLAIN = re.compile(r"[^\w-]")
_NAME_CHARS = 200  # escaped, this still fits the server's limit on a protocol line


def token(name: str) -> str:
    """Return a name as one token: all but letters, digits, `_` and `-` is percent-encoded."""
    escaped = _NOT_PLAIN.sub(lambda c: "%" + c[0].encode().hex("%").upper(), name[:_NAME_CHARS])
    return escaped or "%"


def run_subject(names: Names, agent: str, run_id: str, event_type: str = ">") -> str:
    """Return the subject of a run's events. The type comes last, since it may be two tokens."""
    return f"{names.events}.{token(agent)}.{digest(run_id)}.{event_type}"


def covers(wide: str, narrow: str) -> bool:
    """Whether `wide` matches every subject that `narrow` does."""
    ours, theirs = wide.split("."), narrow.split(".")
    for mine, other in zip(ours, theirs, strict=False):
        if mine == ">":
            return True
        if other == ">" or mine not in ("*", other):
            return False
    return len(ours) == len(theirs)
