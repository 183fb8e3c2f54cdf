"""The words by which two signatures are compared."""

from collections.abc import Iterator
from itertools import chain
from typing import TypeAlias

from backtrail.projections.clustering.templates import CLAUSE_END
from backtrail.projections.clustering.vocabulary import Role, gist_of, roles, words

Wording: TypeAlias = tuple[str, ...]

BREAK = ":"
"""Stands between clauses."""
_LONGEST = 32
_ARTICLES = frozenset({"a", "an", "the"})
_PREPOSITIONS = frozenset({"for", "from", "in", "to", "on", "at", "named", "called"})


def wording_of(template: str, marks: str) -> Wording:
    """A template's words in lower case, from the clause that names the cause, without names."""
    clauses = list(map(words, CLAUSE_END.split(template)[::2]))
    if marks:
        ignored = set(words(marks))
        clauses = [[word for word in clause if word not in ignored] for clause in clauses]
    clauses = list(filter(None, clauses))
    clauses = clauses[_root_clause(clauses) :]
    whole = gist_of(chain(*clauses))
    wording: list[str] = []
    for clause in clauses:
        # Where the other words explain nothing, a name such as `card_stolen` is the cause.
        explained = (whole.states_cause and whole.subjects >= 1) or gist_of(clause).subjects >= 2
        kept = map(str.lower, _without_names(clause) if explained else clause)
        if plain := [word for word in kept if word not in _ARTICLES]:
            wording += [BREAK, *plain]
    return tuple(wording[1 : _LONGEST + 1])


def _root_clause(clauses: list[list[str]]) -> int:
    """The first clause that stands alone, whichever program or step reported it."""
    for index, clause in enumerate(clauses[1:], start=1):
        said = gist_of(clause)
        # Prefixes are single words, as in "bash: cd: ...".
        after_prefixes = all(len(c) == 1 and not gist_of(c).troubled for c in clauses[:index])
        detailed = said.troubled and said.subjects >= 2
        if (said.complete and detailed) or (after_prefixes and (said.complete or detailed)):
            return index
    return 0


def _without_names(clause: list[str]) -> Iterator[str]:
    in_sentence_case = any(map(str.islower, clause))
    previous, in_name = "", False
    for word in clause:
        played = roles(word)
        if not (in_sentence_case and word[0].isupper()):
            in_name = False
        elif played == Role.SUBJECT:
            in_name |= previous in _PREPOSITIONS or roles(previous) == played
        else:  # "Visual Studio Code" goes on through a filler.
            in_name &= played == Role.FILLER
        if not in_name and played != Role.NAME:
            yield word
        previous = word
