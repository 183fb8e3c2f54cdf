"""Gives each failure its signature, and groups signatures into families.

A family is what the rules take for one mode, before any merge or split by a person.
"""

import hashlib
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from backtrail.projections.analytics.database import Database, load
from backtrail.projections.clustering import Signature, cluster, signature

# Failures with no error message to cluster. `sql/candidates.sql` picks the rule and its subject.
_CAUSES = {
    "check": "check {} failed",
    "limit": "stopped at a limit: {}",
    "gave_up": "gave up after {}",
    "stuck": "stopped in a loop on {}",
}
_SILENCES = {
    "loop": "repeated {} with the same result",
    "handoff": "handed over to a person with {}",
    "last_write": "last write was {}",
    "no_write": "nothing was written",
}
NO_ERROR = "no error was raised"


class Member(NamedTuple):
    id: str
    tool: str
    kind: str
    template: str


class Family(NamedTuple):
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
    return [
        Family(tuple(map(Member._make, members)), *rest)
        for members, *rest in from_json(path.read_bytes())
    ]


def _built_in(name: str, rule: str, subject: str, tool: str, kind: str) -> Family:
    if rule in _SILENCES:
        title = f"{NO_ERROR}; {_SILENCES[rule].format(subject)}"
        why = "No error reached the model, so these runs are grouped by what the agent did."
    else:
        title = _CAUSES[rule].format(subject or "no call")
        why = "Grouped by the check's name." if rule == "check" else "Grouped by how the run ended."
    return Family((Member(name, tool, kind, title),), tool, kind, title, why, rule in _SILENCES)
