"""Compares the writes that a run made with those that a right run makes."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from backtrail.events import Json

How: TypeAlias = Literal["extra", "missing", "value", "order", "added", "spelling"]
_OF_FORM = "order", "added", "spelling"
"""The same items in another order, a field that was not asked for, and "a" for "A" or "5" for 5."""
_USUAL = 1 / 3
_PROSE_WORDS = 6
_MOST_RIVALS = 50
"""How many of a tool's unmatched writes each is compared with, which keeps long runs quick."""


class Write(NamedTuple):
    """A call that changes something."""

    tool: str
    args: Json = None
    """In a wanted write, None accepts any."""
    call_id: str = ""
    defaults: Json = None
    """The arguments that the tool filled in. They count only where the other write names them."""


class Variation(NamedTuple):
    """One way in which writes can differ, apart from the values."""

    tool: str
    how: How
    path: tuple[str, ...] = ()
    """The argument, and the fields inside it."""


class Lesson(NamedTuple):
    """How one successful run's writes differed from the wanted ones."""

    seen: tuple[Variation, ...]
    chances: tuple[tuple[str, str], ...]
    """Each tool, and a way in which its writes could have differed."""


class Difference(NamedTuple):
    """A write that should not have been made, one with wrong arguments, or one that is missing."""

    made: Write | None
    wanted: Write | None
    variations: frozenset[Variation]
    slight: bool = False
    """Only the form differs, the wording of free text, or the detail inside an argument."""

    @property
    def tool(self) -> str:
        return next(iter(self.variations)).tool

    @property
    def arguments(self) -> list[str]:
        """The names of the wrong arguments."""
        return sorted({each.path[0] for each in self.variations if each.path})


def compare_writes(
    made: Sequence[Write], wanted: Sequence[Write], harmless: Collection[Variation] = ()
) -> list[Difference]:
    """Return how a run's writes differ from the wanted ones, whatever their order.

    Its own writes come first, in the order made, then the missing ones, then slight differences.
    """
    left, unmet = _unmatched(made, wanted, harmless)
    pairs = [
        (_wrong_arguments(made[mine], wanted[theirs], harmless), mine, theirs)
        for tool, places in left.items()
        for nth, mine in enumerate(places)
        for theirs in unmet[tool][max(0, nth - _MOST_RIVALS) : nth + _MOST_RIVALS]
    ]
    # The closest pairs first. A write that accepts any arguments takes what is left over.
    pairs.sort(key=lambda p: (wanted[p[2]].args is None, len(p[0].arguments), not p[0].slight))
    paired: dict[int, Difference] = {}
    met = set()
    for difference, mine, theirs in pairs:
        if mine not in paired and theirs not in met:
            paired[mine] = difference
            met.add(theirs)

    def alone(write: Write, how: How) -> Difference:
        variations = frozenset(v for v in [Variation(write.tool, how)] if v not in harmless)
        is_extra = how == "extra"
        return Difference(write if is_extra else None, None if is_extra else write, variations)

    found = [paired.get(n) or alone(made[n], "extra") for n in _in_order(left)]
    found += [alone(wanted[n], "missing") for n in _in_order(unmet) if n not in met]
    return sorted((each for each in found if each.variations), key=lambda each: each.slight)


def lesson(made: Sequence[Write], wanted: Sequence[Write]) -> Lesson:
    """Return what a run shows by succeeding with these writes, where others were wanted."""
    differences = shown_needless(compare_writes(made, wanted))
    ours, theirs = ({write.tool for write in side} for side in (made, wanted))
    possible = ("extra", ours), ("missing", theirs), ("value", ours & theirs)
    return Lesson(
        tuple(sorted({each for found in differences for each in found.variations})),
        tuple(sorted((tool, how) for how, tools in possible for tool in tools)),
    )


def harmless_variations(lessons: Mapping[Lesson, int]) -> frozenset[Variation]:
    """Return what does not matter, given how many successful runs taught each lesson.

    One run proves that for a variation of form. Any other must be usual among the runs that could
    have shown it, since a single run may have succeeded by luck.
    """
    seen: Counter[Variation] = Counter()
    chances: Counter[tuple[str, str]] = Counter()
    for taught, runs in lessons.items():
        seen.update(dict.fromkeys(taught.seen, runs))
        chances.update(dict.fromkeys(taught.chances, runs))
    return frozenset(
        each
        for each, runs in seen.items()
        if each.how in _OF_FORM or runs >= _USUAL * chances[each.tool, each.how]
    )


def shown_needless(differences: Sequence[Difference]) -> list[Difference]:
    """Keep those of a successful run's differences that it shows to do no harm.

    A write that it lacks is left out if it made another, which may have stood in for it.
    """
    stood_in = any(not each.wanted for each in differences)
    return [each for each in differences if each.made or not stood_in]


def frozen(value: Json) -> Hashable:
    """Return a value as a key. The order of fields, null fields, and 5 or 5.0 do not count."""
    if isinstance(value, dict):
        return frozenset((name, frozen(item)) for name, item in value.items() if item is not None)
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def _unmatched(
    made: Sequence[Write], wanted: Sequence[Write], harmless: Collection[Variation]
) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Return for each side, by tool, the places of the writes that have no equal on the other."""

    def key(write: Write) -> Hashable:
        args = write.args
        if harmless and isinstance(args, dict):
            args = {k: v for k, v in args.items() if (write.tool, "value", (k,)) not in harmless}
        return write.tool, frozen(args)

    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, write in enumerate(wanted):
        waiting[key(write)].append(place)
    left: dict[str, list[int]] = defaultdict(list)
    for place, write in enumerate(made):
        if equal := waiting.get(key(write)):
            equal.popleft()
        else:
            left[write.tool].append(place)
    unmet: dict[str, list[int]] = defaultdict(list)
    for place in sorted(place for places in waiting.values() for place in places):
        unmet[wanted[place].tool].append(place)
    return left, unmet


def _in_order(places: dict[str, list[int]]) -> list[int]:
    return sorted(place for each in places.values() for place in each)


def _wrong_arguments(made: Write, wanted: Write, harmless: Collection[Variation]) -> Difference:
    variations, slight = set(), True
    if wanted.args is not None:
        ours, theirs = _arguments(made, wanted), _arguments(wanted, made)
        for how, path, is_slight in _variations(ours, theirs, ()):
            if not {(made.tool, how, path), (made.tool, "value", path)}.isdisjoint(harmless):
                continue
            variations.add(Variation(made.tool, how, path))
            slight &= is_slight
    return Difference(made, wanted, frozenset(variations), slight)


def _arguments(write: Write, other: Write) -> dict[str, Json]:
    if not isinstance(write.args, dict):
        return {"arguments": write.args}
    named = other.args if isinstance(other.args, dict) else {}
    return {k: v for k, v in (write.defaults or {}).items() if k in named} | write.args


def _variations(
    ours: Json, theirs: Json, path: tuple[str, ...]
) -> Iterator[tuple[How, tuple[str, ...], bool]]:
    """Yield how and where two values differ, and whether that is slight."""
    if ours == theirs:
        return
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours | theirs:
            if path and name not in ours and theirs[name] is not None:
                yield "value", (*path, name), True
            elif name in theirs:
                yield from _variations(ours.get(name), theirs[name], (*path, name))
            elif ours[name] is not None:
                yield "added", (*path, name), True
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        if Counter(map(frozen, ours)) != Counter(map(frozen, theirs)):
            for pair in zip(ours, theirs, strict=True):
                yield from _variations(pair[0], pair[1], path)
        elif frozen(ours) != frozen(theirs):
            yield "order", path, True
    elif str(ours).casefold().split() == str(theirs).casefold().split():
        yield "spelling", path, True
    else:
        texts = (isinstance(t, str) and len(t.split()) >= _PROSE_WORDS for t in (ours, theirs))
        yield "value", path, all(texts)
