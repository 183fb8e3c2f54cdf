"""The words by which two signatures are compared."""

from collections.abc import Iterator
from typing import TypeAlias

from backtrail.projections.clustering.templates import CLAUSE_END
from backtrail.projections.clustering.vocabulary import Gist, Role, role, words

Wording: TypeAlias = tuple[str, ...]

BREAK = ":"
"""Stands between clauses."""
_LONGEST = 32
_ARTICLES = frozenset({"a", "an", "the"})
_PREPOSITIONS = frozenset({"for", "from", "in", "to", "on", "at", "named", "called"})


def wording_of(template: str, marks: str) -> Wording:
    """A template's words in lower case, from the clause that names the cause, without names."""
    ignored = set(words(marks))
    clauses = [
        said
        for clause in CLAUSE_END.split(template)[::2]
        if (said := [word for word in words(clause) if word not in ignored])
    ]
    clauses = clauses[_root_clause(clauses) :]
    whole = Gist([word for clause in clauses for word in clause])
    wording: list[str] = []
    for clause in clauses:
        # Where the other words explain nothing, a name such as `card_stolen` is the cause.
        explained = (whole.states_cause and whole.subjects >= 1) or Gist(clause).subjects >= 2
        kept = [word.lower() for word in (_without_names(clause) if explained else clause)]
        if kept := [word for word in kept if word not in _ARTICLES]:
            wording += [BREAK, *kept]
    return tuple(wording[1 : _LONGEST + 1])


def _root_clause(clauses: list[list[str]]) -> int:
    """The first clause that stands alone, whichever program or step reported it."""
    for index, clause in enumerate(clauses[1:], start=1):
        said = Gist(clause)
        # Prefixes are single words, as in "bash: cd: ...".
        after_prefixes = all(len(c) == 1 and not Gist(c).troubled for c in clauses[:index])
        detailed = said.troubled and said.subjects >= 2
        if (said.complete and detailed) or (after_prefixes and (said.complete or detailed)):
            return index
    return 0


def _without_names(clause: list[str]) -> Iterator[str]:
    in_sentence_case = any(word.islower() for word in clause)
    previous, in_name = "", False
    for word in clause:
        played = role(word)
        if not (in_sentence_case and word[0].isupper()):
            in_name = False
        elif played is Role.SUBJECT:
            in_name |= previous in _PREPOSITIONS or (previous != "" and role(previous) is played)
        else:  # "Visual Studio Code" goes on through a filler.
            in_name &= played is Role.FILLER
        if not in_name and played is not Role.NAME:
            yield word
        previous = word
