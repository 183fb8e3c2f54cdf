"""Learns which words are variable, from wordings that agree everywhere else.

A pattern is a wording with a few gaps. It is accepted once enough different words have been seen
in each gap. More wordings can only add to that evidence, so they never undo a pattern.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from operator import itemgetter, ne
from typing import TypeAlias

from backtrail.projections.clustering.vocabulary import Gist, Role, gist_of, roles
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
_AFTER_A_WHOLE_PHRASE = frozenset({BREAK, _END, "is", "in", "does", "must", "should"})
_CLAUSE_STARTS = frozenset({BREAK, "because", "due"})
_MAY_VARY = frozenset({Role.SUBJECT, Role.CHARACTER, Role.NAME, Role.FILLER, Role.ACTION})
_NEEDS_NEXT_WORD = frozenset({Role.NEGATION, Role.ACTION, Role.BROAD, Role.DEFINITE})
"""The word after one of these is part of the cause: not iterable, no such table, invalid date."""

_Match: TypeAlias = tuple[str, Wording, int, tuple[Wording, ...]]
"""A wording's name and words, how far it has followed the pattern, and what it put in each gap."""
_NAME = itemgetter(0)


def variants(
    wordings: dict[str, Wording], joined: Callable[[Iterable[str]], bool]
) -> Iterator[list[str]]:
    """Yield the names of each group of wordings that differ only in variable words.

    `joined` says whether a group is one mode already, which spares the search below it.
    """
    counts = Counter(chain.from_iterable(wordings.values()))
    recurring = {BREAK, _END, *(word for word, count in counts.items() if count > 1)}
    pending: list[tuple[Wording, int, list[_Match]]]
    pending = [((), _GAP_BUDGET, [(name, (*said, _END), 0, ()) for name, said in wordings.items()])]
    while pending:
        pattern, budget, matches = pending.pop()
        if joined(map(_NAME, matches)):
            continue
        if pattern[-1:] == (_END,):
            if _is_convincing(pattern[:-1], matches):
                yield list(map(_NAME, matches))
            continue
        by_word = _by_next_word(matches, recurring)
        longer = [((*pattern, word), budget, m) for word, m in by_word.items() if len(m) > 1]
        if budget and differ(wording[position] for _, wording, position, _ in matches):
            gaps = _by_word_after_gap(pattern, budget, matches, recurring)
            longer += [
                ((*pattern, _GAP, word), budget - cost, found)
                for (word, cost), found in gaps.items()
                if differ(fills[-1] for _, _, _, fills in found)
            ]
        # The widest is tried first: once it is accepted, those within it need no search.
        pending += sorted(longer, key=lambda branch: len(branch[2]))


def differ(values: Iterator[object]) -> bool:
    """Return whether the values are not all equal. There must be at least one."""
    return any(map(ne, values, repeat(next(values))))


def _by_next_word(matches: list[_Match], recurring: set[str]) -> dict[str, list[_Match]]:
    found: dict[str, list[_Match]] = defaultdict(list)
    for name, wording, position, fills in matches:
        if (word := wording[position]) in recurring:
            found[word].append((name, wording, position + 1, fills))
    if BREAK in found and _END in found:  # A last clause that was all values has left no words.
        found[BREAK] += [(name, said, at - 1, fills) for name, said, at, fills in found[_END]]
    return found


def _by_word_after_gap(
    pattern: Wording, budget: int, matches: list[_Match], recurring: set[str]
) -> dict[tuple[str, int], list[_Match]]:
    """The matches that each gap would hold, by the word that ends it and by its cost."""
    last = pattern[-1] if pattern else BREAK
    if last not in _INTRODUCERS and roles(last) in _NEEDS_NEXT_WORD:
        return {}
    # A value follows the word that says what it is: "user alice", but not "billing address".
    introduced = last in _INTRODUCERS or _clause_at(pattern, len(pattern)).subjects > 0
    may_follow = recurring if introduced else _AFTER_A_WHOLE_PHRASE
    short: dict[str, list[_Match]] = defaultdict(list)
    long: dict[str, list[_Match]] = defaultdict(list)
    for name, wording, start, fills in matches:
        for end in range(start, len(wording) if budget > 1 else min(start + 2, len(wording))):
            word = wording[end]
            if word in may_follow and (end - start <= _LONGEST_INNER_GAP or word == _END):
                match = (name, wording, end + 1, (*fills, wording[start:end]))
                (long if end - start > 1 else short)[word].append(match)
            if roles(word) not in _MAY_VARY:
                break  # A gap never covers a word that tells of trouble, or a second clause.
    return {(word, 1): held for word, held in short.items()} | {
        (word, 2): short.get(word, []) + held for word, held in long.items()
    }


def _fixed(pattern: Wording) -> Gist:
    return gist_of([word for word in pattern if word not in (_GAP, BREAK)])


def _clause_at(pattern: Wording, position: int) -> Gist:
    starts = [index for index, word in enumerate(pattern) if word in _CLAUSE_STARTS]
    start = max((index for index in starts if index < position), default=0)
    end = min((index for index in starts if index > position), default=len(pattern))
    return _fixed(pattern[start:end])


def _is_convincing(pattern: Wording, matches: list[_Match]) -> bool:
    gaps = [index for index, word in enumerate(pattern) if word == _GAP]
    return all(
        _is_variable(pattern, gap, {fills[number] for _, _, _, fills in matches})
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
