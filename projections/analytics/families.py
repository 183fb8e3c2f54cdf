"""Gives each failure its signature, and groups signatures into families.

A family is what the rules take for one mode, before any merge or split by a person.
"""

import hashlib
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from backtrail.projections.analytics.database import Database, load
from backtrail.projections.clustering import Signature, cluster, signature

_BY_ENDING = "Grouped by how the run ended."
_BY_ACTIONS = "No error reached the model, so these runs are grouped by what the agent did."
# Failures with no error message to cluster. `sql/candidates.sql` picks the rule and its subject.
_RULES = {
    "check": ("check {} failed", "Grouped by the check's name.", True),
    "limit": ("stopped at a limit: {}", _BY_ENDING, False),
    "gave_up": ("gave up after {}", _BY_ENDING, False),
    "stuck": ("stopped in a loop on {}", _BY_ENDING, False),
    "expired": ("nobody answered in time for {}", "Grouped by the call that waited.", False),
    "child": ("the sub-agent {} failed", "The sub-agent's own runs have the cause.", False),
    "loop": ("no error was raised; repeated {} with the same result", _BY_ACTIONS, True),
    "handoff": ("no error was raised; handed over to a person with {}", _BY_ACTIONS, True),
    "last_write": ("no error was raised; last write was {}", _BY_ACTIONS, True),
    "no_write": ("no error was raised; nothing was written", _BY_ACTIONS, True),
}
"""Each rule's title, why its failures are one mode, and whether they raised nothing."""


class Member(NamedTuple):
    """One signature in a family."""

    id: str
    tool: str
    kind: str
    template: str


class Family(NamedTuple):
    """The signatures that the rules take for one failure mode."""

    members: tuple[Member, ...]
    tool: str
    kind: str
    title: str
    why: str
    silent: bool = False


def sign(db: Database) -> None:
    """Sign each distinct failure in `unsigned`, which holds only those never seen before."""
    signed = []
    found: dict[str, tuple[str, tuple[object, ...]]] = {}
    for digest, rule, subject, agent, tool, kind, *rest in db.execute("FROM unsigned").fetchall():
        if rule:
            name = hashlib.blake2b(to_json([rule, subject, agent]), digest_size=8).hexdigest()
            found[name] = rule, (subject, tool, kind)
        else:
            fields = signature(tool, kind, *rest)
            name = fields.id
            found[name] = "", tuple(fields)
        signed.append((digest, name))
    load(db, "newly_signed", {"digest": "TEXT", "signature": "TEXT"}, signed)
    stored = ((name, rule, to_json(fields).decode()) for name, (rule, fields) in found.items())
    load(db, "found", {"id": "TEXT", "rule": "TEXT", "fields": "TEXT"}, stored)


def write(db: Database, path: Path) -> None:
    """Cluster the `signatures` table into families, and store them in a file."""
    families, errors = [], {}
    for name, rule, fields in db.execute("FROM signatures ORDER BY id").fetchall():
        if rule:
            families.append(_built_in(name, rule, *from_json(fields)))
        else:
            errors[name] = Signature(*from_json(fields))
    for group in cluster(errors.values()):
        found = (errors[name] for name in sorted(group.signature_ids))
        members = tuple(Member(s.id, s.tool, s.kind, s.template) for s in found)
        families.append(Family(members, group.tool, group.kind, group.title, group.why))
    path.write_bytes(to_json(families))


def read(path: Path) -> list[Family]:
    """Load the families that `write` stored."""
    return [
        Family(tuple(map(Member._make, members)), *rest)
        for members, *rest in from_json(path.read_bytes())
    ]


def _built_in(name: str, rule: str, subject: str, tool: str, kind: str) -> Family:
    pattern, why, silent = _RULES[rule]
    title = pattern.format(subject or "no call")
    return Family((Member(name, tool, kind, title),), tool, kind, title, why, silent)
