"""Learns which words are variable, from wordings that agree everywhere else.

A pattern is a wording with a few gaps. It is accepted once enough different words have been seen
in each gap. More wordings can only add to that evidence, so they never undo a pattern.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from backtrail.projections.clustering.vocabulary import Gist, Role, role
from backtrail.projections.clustering.wording import BREAK, Wording

_GAP = "*"
_END = ""
_GAP_BUDGET = 3
"""A gap of one word costs 1, and a longer one costs 2."""
_LONGEST_INNER_GAP = 5
_VARIANTS = 3
_VARIANTS_OF_A_CLAUSE = 4
"""A phrase after a colon is often a cause in its own right, so it takes more to call it a value."""
_LONG_CONTEXT = 5
"""With this much in common, two one-word variants are evidence enough."""
_INTRODUCERS = frozenset({"for", "in", "on", "from", "expected", "got", "named", "called"})
_AFTER_A_WHOLE_PHRASE = frozenset({BREAK, _END, "is", "in"})
_CLAUSE_STARTS = frozenset({BREAK, "because", "due"})
_MAY_VARY = frozenset({Role.SUBJECT, Role.CHARACTER, Role.NAME, Role.FILLER, Role.ACTION})
_NEEDS_NEXT_WORD = frozenset({Role.NEGATION, Role.ACTION, Role.BROAD, Role.DEFINITE})
"""The word after one of these is part of the cause: not iterable, no such table, invalid date."""

_Match: TypeAlias = tuple[Wording, int, tuple[Wording, ...]]
"""A wording, how far it has followed the pattern, and what it put in each gap."""


def variants(
    wordings: list[Wording], joined: Callable[[Iterable[Wording]], bool]
) -> Iterator[list[Wording]]:
    """Groups of wordings that differ only in variable words.

    `joined` says whether a group is one mode already, which spares the search below it.
    """
    pending: list[tuple[Wording, int, list[_Match]]]
    pending = [((), _GAP_BUDGET, [((*wording, _END), 0, ()) for wording in wordings])]
    while pending:
        pattern, budget, matches = pending.pop()
        if joined(match[0][:-1] for match in matches):
            continue
        if pattern[-1:] == (_END,):
            if _is_convincing(pattern[:-1], matches):
                yield [match[0][:-1] for match in matches]
            continue
        by_word = _by_next_word(matches)
        pending += [((*pattern, word), budget, m) for word, m in by_word.items() if len(m) > 1]
        if budget and len(by_word) > 1:
            for (word, cost), found in _by_word_after_gap(pattern, budget, matches).items():
                if len({fills[-1] for _, _, fills in found}) > 1:
                    pending.append(((*pattern, _GAP, word), budget - cost, found))


def _by_next_word(matches: list[_Match]) -> dict[str, list[_Match]]:
    found: dict[str, list[_Match]] = defaultdict(list)
    for wording, position, fills in matches:
        found[wording[position]].append((wording, position + 1, fills))
    if BREAK in found and _END in found:  # A last clause that was all values has left no words.
        found[BREAK] += [(wording, after - 1, fills) for wording, after, fills in found[_END]]
    return found


def _by_word_after_gap(
    pattern: Wording, budget: int, matches: list[_Match]
) -> dict[tuple[str, int], list[_Match]]:
    """The matches that each gap would hold, by the word that ends it and by its cost."""
    found: dict[tuple[str, int], list[_Match]] = defaultdict(list)
    last = pattern[-1] if pattern else BREAK
    if last not in _INTRODUCERS and role(last) in _NEEDS_NEXT_WORD:
        return found
    # A value follows the word that says what it is: "user alice", but not "billing address".
    introduced = last in _INTRODUCERS or _clause_at(pattern, len(pattern)).subjects > 0
    long_gaps = set()
    for wording, position, fills in matches:
        for end in _gap_ends(wording, position):
            word = wording[end]
            if introduced or word in _AFTER_A_WHOLE_PHRASE:
                match = (wording, end + 1, (*fills, wording[position:end]))
                found[word, 2].append(match)
                if end - position > 1:
                    long_gaps.add(word)
                else:
                    found[word, 1].append(match)
    return {
        (word, cost): held
        for (word, cost), held in found.items()
        if len(held) > 1 and (cost == 1 or (budget > 1 and word in long_gaps))
    }


def _gap_ends(wording: Wording, start: int) -> Iterator[int]:
    """Where a gap may end. It never covers a word that tells of trouble, or a second clause."""
    for end in range(start, len(wording)):
        word = wording[end]
        if end - start <= _LONGEST_INNER_GAP or word == _END:
            yield end
        if word == BREAK or role(word) not in _MAY_VARY:
            return


def _fixed(pattern: Wording) -> Gist:
    return Gist([word for word in pattern if word not in (_GAP, BREAK)])


def _clause_at(pattern: Wording, position: int) -> Gist:
    starts = [index for index, word in enumerate(pattern) if word in _CLAUSE_STARTS]
    start = max((index for index in starts if index < position), default=0)
    end = min((index for index in starts if index > position), default=len(pattern))
    return _fixed(pattern[start:end])


def _is_convincing(pattern: Wording, matches: list[_Match]) -> bool:
    gaps = [index for index, word in enumerate(pattern) if word == _GAP]
    return all(
        _is_variable(pattern, gap, {fills[number] for _, _, fills in matches})
        for number, gap in enumerate(gaps)
    )


def _is_variable(pattern: Wording, gap: int, seen: set[Wording]) -> bool:
    fixed, clause = _fixed(pattern), _clause_at(pattern, gap)
    single_words = sum(len(fill) <= 1 for fill in seen)
    if clause.empty:
        # The gap is a value in "invalid date: *", but the cause itself in "could not book: *".
        explained = fixed.states_cause or _fixed(pattern[gap:]).troubled
        enough = single_words > 1 or len(seen) >= _VARIANTS_OF_A_CLAUSE
        return explained and fixed.subjects > 0 and enough
    if not clause.subjects and "expected" not in pattern:
        return False  # "* is missing" would join every thing that can be missing.
    if not fixed.states_cause and clause.subjects + clause.troubled < 2:
        return False
    # An empty fill is a masked value, which shows that a value can stand here.
    context = fixed.subjects + fixed.states_cause + 2 * (() in seen)
    return len(seen) >= _VARIANTS or (single_words > 1 and context >= _LONG_CONTEXT)
