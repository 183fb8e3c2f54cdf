"""A failure's signature, by fixed rules that look at that failure alone."""

import hashlib
import re
from typing import NamedTuple

RULES_VERSION = 1


class Signature(NamedTuple):
    id: str
    tool: str
    kind: str
    template: str


def signature(
    tool: str, kind: str, message: str, type: str = "", status: int | None = None
) -> Signature:
    lines = message[-2000:].strip().splitlines() or [""]
    line = next((line for line in reversed(lines) if "Error" in line), lines[0])
    masked = re.sub(r"\S+", lambda word: "<*>" if re.search(r"\d", word[0]) else word[0], line)
    template = " ".join(str(part) for part in (status, type, masked) if part)
    digest = hashlib.blake2b(ascii((tool, kind, template)).encode(), digest_size=8)
    return Signature(digest.hexdigest(), tool, kind, template)


def explain(
    tool: str, kind: str, message: str, type: str = "", status: int | None = None
) -> list[str]:
    return [f"The signature is: {signature(tool, kind, message, type, status).template}"]
