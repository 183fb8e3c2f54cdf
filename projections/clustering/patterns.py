"""Learns which words are variable, from templates that agree everywhere else.

A pattern is a template with a few gaps. It is accepted once enough different words have been seen
in each gap. More templates can only add to that evidence, so they never undo a pattern.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from backtrail.projections.clustering.vocabulary import SIGNALS_TROUBLE, Gist, Role, role, weight

Words: TypeAlias = tuple[str, ...]

BREAK = ":"
"""Stands between clauses."""
_GAP = "*"
_GAP_BUDGET = 3
"""A gap of one word costs 1, and a longer one costs 2."""
_LONGEST_GAP = 5
_VARIANTS_NEEDED = 3
_LONG_CONTEXT = 5
"""With this many subjects in common, two variants are evidence enough."""
_INTRODUCERS = frozenset({"for", "expected", "got", "named", "called", BREAK})


class _Match(NamedTuple):
    """How far one template has followed the pattern, and what it put in the gaps."""

    words: Words
    position: int
    fills: tuple[Words, ...]


def variants(
    templates: list[Words], joined: Callable[[list[Words]], bool]
) -> Iterator[list[Words]]:
    """Groups of templates that differ only in variable words.

    `joined` says whether a group is one mode already, which spares the search below it.
    """
    pending: list[tuple[Words, int, list[_Match]]] = [
        ((), _GAP_BUDGET, [_Match(words, 0, ()) for words in templates])
    ]
    while pending:
        pattern, budget, matches = pending.pop()
        group = [match.words for match in matches]
        if joined(group):
            continue
        if pattern[-1:] == ("",):
            if _is_convincing(pattern[:-1], matches):
                yield group
            continue
        for (step, cost), followers in _next_steps(pattern, budget, matches):
            pending.append((pattern + step, budget - cost, followers))


def _next_steps(
    pattern: Words, budget: int, matches: list[_Match]
) -> list[tuple[tuple[Words, int], list[_Match]]]:
    """Each way to go on that several templates share: a word, or a gap and a word. "" is the end."""
    literal: dict[str, list[_Match]] = defaultdict(list)
    for words, position, fills in matches:
        literal[words[position] if position < len(words) else ""].append(
            _Match(words, position + 1, fills)
        )
    steps = [(((word,), 0), found) for word, found in literal.items() if len(found) > 1]
    if len(literal) == 1 or not budget:
        return steps
    opens = _may_open_gap(pattern)
    gapped: dict[tuple[str, int], list[_Match]] = defaultdict(list)
    for words, position, fills in matches:
        for end in _gap_ends(words, position):
            anchor = words[end] if end < len(words) else ""
            if opens or anchor == BREAK:
                match = _Match(words, end + 1, (*fills, words[position:end]))
                if end - position <= 1:
                    gapped[anchor, 1].append(match)
                if budget > 1:
                    gapped[anchor, 2].append(match)
    for (anchor, cost), found in gapped.items():
        if len({match.fills[-1] for match in found}) > 1 and (
            cost == 1 or len(found) > len(gapped.get((anchor, 1), ()))
        ):
            steps.append((((_GAP, anchor), cost), found))
    return steps


def _may_open_gap(pattern: Words) -> bool:
    """A value follows the word that says what it is: "user alice", but not "alice user"."""
    return bool(pattern) and (
        pattern[-1] in _INTRODUCERS
        or any(word not in (_GAP, BREAK) and role(word) is Role.SUBJECT for word in pattern)
    )


def _gap_ends(words: Words, start: int) -> Iterator[int]:
    """Where a gap may end. It never covers a word that tells of trouble, or a second clause."""
    yield start
    for end in range(start, len(words)):
        if words[end] == BREAK or role(words[end]) in SIGNALS_TROUBLE:
            return
        if end - start < _LONGEST_GAP or end + 1 == len(words):
            yield end + 1


def _is_convincing(pattern: Words, matches: list[_Match]) -> bool:
    fixed = Gist(word for word in pattern if word not in (_GAP, BREAK))
    if not fixed.subjects and not (fixed.states_cause and "expected" in pattern):
        return False
    gaps = [index for index, word in enumerate(pattern) if word == _GAP]
    if not fixed.states_cause and not all(_has_own_context(pattern, gap) for gap in gaps):
        return False
    for index in range(len(gaps)):
        fills = {match.fills[index] for match in matches}
        short = sum(sum(map(weight, fill)) <= 1 for fill in fills)
        if len(fills) < _VARIANTS_NEEDED and not (short > 1 and fixed.subjects >= _LONG_CONTEXT):
            return False
    return True


def _has_own_context(pattern: Words, gap: int) -> bool:
    """In "could not book: *" the gap is the cause itself, so its clause must say something too."""
    before = pattern[:gap]
    start = max((i + 1 for i, word in enumerate(before) if word in (BREAK, "because")), default=0)
    end = pattern.index(BREAK, gap) if BREAK in pattern[gap:] else len(pattern)
    clause = Gist(word for word in pattern[start:end] if word != _GAP)
    return clause.subjects + clause.troubled >= 2 or (end < len(pattern) and not start)
