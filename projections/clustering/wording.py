"""The words by which two signatures are compared."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import TypeAlias

from backtrail.projections.clustering.templates import CLAUSE_END
from backtrail.projections.clustering.vocabulary import VALUE, Role, gist, gist_of, roles, words

Wording: TypeAlias = tuple[str, ...]

BREAK = ":"
"""Stands between clauses."""
_LONGEST = 32
_ARTICLES = frozenset({"a", "an", "the"})
_PREPOSITIONS = frozenset({"for", "from", "in", "to", "on", "at", "named", "called"})
_GENERIC_NOUN = re.compile(
    r"resource|entity|object|item|record|value|param|argument|field|property|type|data|format"
    r"|state|body|json|content|schema|action|option",
    re.IGNORECASE,
)
"""A code about one of these, such as `resource_missing`, covers many causes."""
_CANNOT = r"(?:could ?n[o']t|can ?n?[o']t|unable to|failed to)"
_ABSENT = re.compile(
    rf"(?:no such|unknown|{_CANNOT} find) (?P<after>\S+(?: \S+)?)"
    r"|(?P<before>\S+(?: \S+)??) "
    rf"(?:(?:is |was )not found|do(?:es)? ?n[o']t exist|{_CANNOT} be found)"
)
_COMPARES = frozenset({"expected", "got", "received"})
_TYPES = frozenset(
    {"int", "integer", "number", "float", "str", "string", "bool", "boolean", "bytes", "list"}
    | {"array", "tuple", "dict", "object", "null", "nil"}
)
"""After a word that compares, these are values: `expected number, got string`."""
_PROGRAM = re.compile(r"[a-z][\w-]*|<\*>")
_FILE_ERROR = re.compile(
    r"(?i:permission denied|operation not permitted|no space left on device|(?:is|not) a directory"
    r"|no such file or directory)"
)


def wording_of(template: str, marks: str) -> Wording:
    """Return a template's words from the clause with the cause on, in lower case, less names."""
    if "_" in marks and (own_code := next(filter(_names_one_cause, marks.split()), None)):
        return (own_code,)
    texts = CLAUSE_END.split(template)[::2]
    clauses = list(map(words, texts[-1:] if _is_about_a_file(texts) else texts))
    if ignored := set(words(marks)):
        clauses = [[word for word in clause if word not in ignored] for clause in clauses]
    clauses = list(filter(None, clauses))
    clauses = clauses[_root_clause(clauses) :]
    wording: list[str] = []
    for clause in clauses:
        has_names = _may_hold_a_name(clause) and _is_explained(clause, clauses)
        kept = map(str.lower, _without_names(clause) if has_names else clause)
        if plain := [word for word in kept if word not in _ARTICLES]:
            wording += [BREAK, *_in_usual_words(plain)]
    return tuple(wording[1 : _LONGEST + 1])


def _may_hold_a_name(clause: list[str]) -> bool:
    letters = "".join(clause)
    return not (letters.isalpha() and letters[1:].islower())


def _is_explained(clause: list[str], clauses: list[list[str]]) -> bool:
    """Where the other words explain nothing, a name such as `card_stolen` is the cause."""
    whole = gist_of(chain(*clauses))
    return (whole.states_cause and whole.subjects >= 1) or gist_of(clause).subjects >= 2


def _names_one_cause(code: str) -> bool:
    """`context_length_exceeded` is one cause in any wording, where `invalid_query` is many."""
    said = gist(code.replace("_", " ")) if "_" in code else gist("")
    return said.complete and not _GENERIC_NOUN.search(code)


def _is_about_a_file(clauses: list[str]) -> bool:
    """In `rm: cannot remove <*>: Is a directory`, the program and its verb do not matter."""
    return (
        len(clauses) > 2
        and bool(_FILE_ERROR.fullmatch(clauses[-1].strip()))
        and bool(_PROGRAM.fullmatch(clauses[0].strip()))
        and clauses[-2].rstrip().endswith(VALUE)
    )


def _in_usual_words(clause: list[str]) -> list[str]:
    """`no such order` and `orders do not exist` both read `order not found`."""
    if len(clause) <= 6 and (absent := _ABSENT.fullmatch(" ".join(clause))):
        clause = [*(absent["before"] or absent["after"]).split(), "not", "found"]
    if not _COMPARES.isdisjoint(clause):
        clause = [
            w for before, w in pairwise(["", *clause]) if before not in _COMPARES or w not in _TYPES
        ]
    return [_singular(word) if word[-1] == "s" else word for word in clause]


def _singular(word: str) -> str:
    return word[:-1] if roles(word) == roles(word[:-1]) == Role.SUBJECT else word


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
        role = roles(word)
        if not (in_sentence_case and word[0].isupper()):
            in_name = False
        elif role == Role.SUBJECT:
            in_name |= previous in _PREPOSITIONS or roles(previous) == role
        else:  # "Visual Studio Code" goes on through a filler.
            in_name &= role == Role.FILLER
        if not in_name and role != Role.NAME:
            yield word
        previous = word
