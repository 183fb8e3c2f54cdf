"""The words by which two signatures are compared."""

from typing import TypeAlias

from backtrail.projections.clustering.templates import CLAUSE_END
from backtrail.projections.clustering.vocabulary import Gist, Role, role, words

Wording: TypeAlias = tuple[str, ...]

BREAK = ":"
"""Stands between clauses."""
_LONGEST = 32
_ARTICLES = frozenset({"a", "an", "the"})


def wording_of(template: str, marks: str) -> Wording:
    """A template's words in lower case, from the clause that names the cause, without names."""
    ignored = set(words(marks))
    clauses = [
        said
        for clause in CLAUSE_END.split(template)[::2]
        if (said := [word for word in words(clause) if word not in ignored])
    ]
    clauses = clauses[_root_clause(clauses) :]
    whole = Gist(word for clause in clauses for word in clause)
    wording: list[str] = []
    for clause in clauses:
        # Where the other words explain nothing, a name such as `card_stolen` is the cause.
        explained = (whole.states_cause and whole.subjects >= 1) or Gist(clause).subjects >= 2
        kept = [word.lower() for word in clause if not (explained and role(word) is Role.NAME)]
        if kept := [word for word in kept if word not in _ARTICLES]:
            wording += [BREAK, *kept]
    return tuple(wording[1 : _LONGEST + 1])


def _root_clause(clauses: list[list[str]]) -> int:
    """The first clause that stands alone, whichever program or step reported it."""
    for index, clause in enumerate(clauses):
        said = Gist(clause)
        if said.complete and (said.subjects >= 2 or all(len(c) == 1 for c in clauses[:index])):
            return index
    return 0
