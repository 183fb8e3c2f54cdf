"""Gives each failure its signature, and groups signatures into families.

A family is what the rules take for one mode, before any merge or split by a person.
"""

import hashlib
from collections.abc import Iterable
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
    "writes": ("{}", "Their writes differ in one way from what a right run does.", True),
    "person": ("{}", "A person gave these runs the same cause.", True),
    "judge": ("{}", "The judge gave these runs one category. That is a model's opinion.", True),
    "joins": ("filed under a mode that is gone", "They were put in the same mode.", True),
}
"""Each rule's title, why its failures are one mode, and whether they raised nothing."""
_KINDS = {
    "check": "check_failed",
    "limit": "limit",
    "stuck": "loop",
    "loop": "loop",
    "expired": "timeout",
}
"""Other rules' modes are of the kind `unknown`: their failures' kinds vary, or there are none."""
_BUCKETS = "handoff", "last_write", "no_write"
_JOINED = "+"
"""After a signature, for the findings that name it. It sorts later, so no mode's id changes."""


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
    bucket: bool = False
    """It groups runs by what they did, which need not be why they failed."""


def rule_signature(rule: str, subject: str, agent: str) -> str:
    """Return the signature of a failure that has no error message to cluster."""
    if rule == "joins":
        return subject.removesuffix(_JOINED) + _JOINED
    return hashlib.blake2b(to_json([rule, subject, agent]), digest_size=8).hexdigest()


def sign(db: Database) -> None:
    """Sign each distinct failure in `unsigned`, which holds only those never seen before."""
    signed = []
    found: dict[str, tuple[str, tuple[object, ...]]] = {}
    for digest, rule, subject, agent, tool, kind, *rest in db.execute("FROM unsigned").fetchall():
        if rule:
            name = rule_signature(rule, subject, agent)
            # One cause may be found at calls of several tools.
            found[name] = rule, (subject, "" if rule in ("person", "joins") else tool)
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


def read(path: Path, compared: Iterable[tuple[str, str, str]]) -> list[Family]:
    """Load what `write` stored. `compared` has the signature, title and tool of other findings."""
    found = [
        Family(tuple(map(Member._make, members)), *rest)
        for members, *rest in from_json(path.read_bytes())
    ]
    found += [_built_in(name, "writes", title, tool) for name, title, tool in compared]
    joining = {f.members[0].id[:-1]: f for f in found if f.members[0].id.endswith(_JOINED)}
    families = []
    for family in found:
        if not family.members[0].id.endswith(_JOINED):
            added = [
                member._replace(id=member.id + _JOINED, template="put here by a finding")
                for member in family.members
                if joining.pop(member.id, None)
            ]
            families.append(family._replace(members=(*family.members, *added)) if added else family)
    return [*families, *joining.values()]


def _built_in(name: str, rule: str, subject: str, tool: str) -> Family:
    pattern, why, silent = _RULES[rule]
    title, kind = pattern.format(subject or "no call"), _KINDS.get(rule, "unknown")
    return Family(
        (Member(name, tool, kind, title),), tool, kind, title, why, silent, rule in _BUCKETS
    )
