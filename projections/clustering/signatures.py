"""A failure's signature, by fixed rules that look at that failure alone."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

from backtrail.events import TRANSIENT_KINDS
from backtrail.projections.clustering.lines import key_line
from backtrail.projections.clustering.templates import Template, template_of
from backtrail.projections.clustering.vocabulary import VALUE, gist, words

RULES_VERSION = 4
"""Notes are stored against signature ids. A change that moves any id needs a new version."""

ENGINE_KINDS = frozenset({"loop", "limit", "check_failed", "in_doubt"})
_SERVICE_KINDS = TRANSIENT_KINDS | {"auth"}
_CARRIERS = frozenset({"", "Exception", "RuntimeError", "ToolError", "ValueError"})
"""Classes that a tool raises on purpose, to pass a message on."""
_NODE = re.compile(r"(in the node [^:\n]{1,200}): ")
"""How the error of a graph's node begins. It has no tool to tell it from another node's."""

_REACHES = {
    "tool": "The fix lies in this tool, so the same words from another tool are another mode.",
    "service": "The fault is in a service, so other tools share the mode only if several see it.",
    "any": "The message names its own cause, so the same words from any tool are one mode.",
}


class Signature(NamedTuple):
    """A failure with its values masked, so that its repeats get the same id."""

    id: str
    tool: str
    kind: str
    template: str
    """The line that matters, with its values masked."""
    marks: str
    """What all signatures of one mode must share: exception class, codes, a reply's field."""
    reach: str
    """Which tools may share its mode: `tool`, `service` or `any`."""


def signature(
    tool: str, kind: str, message: str, type: str = "", status: int | None = None
) -> Signature:
    """Return the signature of one failure.

    `type` is the class of the exception, and `status` an HTTP status or an exit code.
    """
    node = None if tool else _NODE.match(message)
    line = key_line(message[node.end() :] if node else message)
    if line.from_program and line.text.startswith("KeyError") and _is_own(tool, message, type):
        line = line._replace(from_program=False)
    template = template_of(line, type, kind == "bad_output")
    if node:
        template = template._replace(text=f"{template.text} {node[1]}".lstrip())
    return _sign(tool, kind, template, type not in _CARRIERS, status)


def _is_own(tool: str, traceback: str, type: str) -> bool:
    """Whether a framework printed the tool's own `KeyError`, and no program that the tool ran."""
    named = type.endswith("KeyError") or "KeyError" in traceback[:100].partition("\n")[0]
    in_a_program = "<module>" in traceback or "Cell In" in traceback
    return (named or f", in {tool}\n" in traceback) and not in_a_program


@lru_cache(maxsize=1 << 12)
def _sign(tool: str, kind: str, template: Template, own_bug: bool, status: int | None) -> Signature:
    said = gist(template.text)
    codes = dict.fromkeys(filter(None, (str(status or ""), *template.codes)))
    # A guessed kind may be wrong, so it separates only where the words have nothing to say.
    kind_separates = kind in ENGINE_KINDS or (said.empty and not (template.exception or codes))
    marks = (template.exception, *sorted(codes), template.reply_field, kind * kind_separates)
    if kind in ENGINE_KINDS or own_bug or template.reply_field or not said.subjects:
        reach = "tool"
    else:
        reach = "service" if kind in _SERVICE_KINDS else "any"

    unseen = ", ".join(mark for mark in (*codes, template.reply_field) if mark not in template.text)
    text = ": ".join(filter(None, (template.exception, template.text)))
    text = f"{text} ({unseen})" if text and unseen else text or unseen
    fields = (tool, kind, text, " ".join(filter(None, marks)), reach)
    digest = hashlib.blake2b(ascii(fields).encode(), digest_size=8)
    return Signature(digest.hexdigest(), *fields)


def explain(
    tool: str, kind: str, message: str, type: str = "", status: int | None = None
) -> list[str]:
    """Say in plain sentences how the rules got from this failure to its signature."""
    line = key_line(message)
    signed = signature(tool, kind, message, type, status)
    kept = set(words(signed.template))
    left_out = [part for part in line.text[:400].split() if not kept.issuperset(words(part))]
    sentences = [f"The line that matters is “{line.text[:400]}”, because {line.reason}."]
    if left_out:
        listed = " ".join(left_out[:20]) + " …" * (len(left_out) > 20)
        sentences.append(
            f"Masked as {VALUE} or left out, since it does not name the cause: {listed}"
        )
    if signed.marks:
        sentences.append(f"Kept, because it tells causes apart: {', '.join(signed.marks.split())}.")
    return [*sentences, f"The signature is “{signed.template}”.", _REACHES[signed.reach]]
