"""Failure modes: the rules' families, as people have merged, split and annotated them.

A mode is named after one of its signatures: the first that anyone wrote about, else the lowest.
So its id follows from the log alone, and when two modes join, the id of each still finds it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from backtrail.errors import InvalidInput
from backtrail.events.base import Record
from backtrail.events.review import ModeEvent, ModeMarked, ModeNoted, ModesMerged, ModeSplit
from backtrail.projections.analytics.families import Family, Member

_ID_DIGITS = 8
_SHORTEST_PREFIX = 4


class ModeNotFound(InvalidInput, LookupError):
    """A name fits no mode, or more than one."""


class Notes(Record):
    """What people have written about a mode."""

    title: str = ""
    cause: str = ""
    fix: str = ""
    owner: str = ""
    test: str = ""
    archive_id: str = ""


@dataclass(eq=False)
class Mode:
    """A failure mode: its signatures, and the review events about it."""

    family: Family
    """The one that gives the mode its title."""
    members: dict[str, Member]
    namesake: str = ""  # the signature that its id comes from
    history: list[ModeEvent] = field(default_factory=list)
    id: str = ""
    marks: list[ModeMarked] = field(default_factory=list)  # not those of modes that were merged in
    merged: list["Mode"] = field(default_factory=list)
    """The modes that were merged in, as they were then, and those that were merged into them."""
    split_from: "Mode | None" = None
    former: dict[frozenset[str], Family] = field(default_factory=dict)
    """What `family` was while it had other members. Taking back a merge or split restores it."""

    @property
    def anchor(self) -> str:
        """The signature by which an event names this mode."""
        return self.namesake if self.namesake in self.members else min(self.members)

    def has_replaced(self, name: str) -> bool:
        """Tell whether a name that finds this mode is the id of another, now a part of it."""
        ours, theirs = _digits(self.id), _digits(name)
        is_id = name.strip().upper().startswith("FM-")
        return is_id and not (ours.startswith(theirs) or theirs.startswith(ours))

    def merged_with(self, signature: str) -> "Mode | None":
        """Return the merged mode that this signature names, or else the smallest that has it."""
        present = (other for other in reversed(self.merged) if other.anchor in self.members)
        having = (other for other in present if signature in other.members)
        return min(having, key=lambda m: (m.anchor != signature) * len(m.members), default=None)

    @cached_property
    def notes(self) -> Notes:
        notes = Notes()
        for event in self.history:
            if isinstance(event, ModeNoted):
                changes = event.model_dump(include=set(Notes.model_fields), exclude_none=True)
                notes = notes.model_copy(update=changes)
        return notes

    @property
    def mark(self) -> ModeMarked | None:
        """The standing decision that it is resolved or ignored."""
        return self.mark_before(inf)

    def mark_before(self, end: float) -> ModeMarked | None:
        """Return `mark` as it stood at a time."""
        standing: list[ModeMarked] = []
        for event in self.marks:
            if event.at >= end:
                continue
            if event.status == "open":
                del standing[-1:]  # taking back `ignored` brings back a resolution before it
            else:
                below = [e for e in standing if (e.status, event.status) == ("resolved", "ignored")]
                standing = [*below, event]
        return standing[-1] if standing else None

    @property
    def is_bucket(self) -> bool:
        """Whether it only groups runs by what they did, and nobody has noted a cause."""
        return self.family.bucket and not self.notes.cause

    @property
    def title(self) -> str:
        return self.notes.title or self.family.title

    @property
    def label(self) -> str:
        """Its name in a list. Several tools can fail in the same words, or in none."""
        tool, title = self.family.tool, self.title or self.family.kind.replace("_", " ")
        return title if tool in title else f"{tool}: {title}"


class Catalog:
    """All modes, made by applying the review's events to the clustered families."""

    def __init__(self, families: Sequence[Family], events: Iterable[ModeEvent]) -> None:
        self._family_of = {member.id: family for family in families for member in family.members}
        self._mode_of: dict[str, Mode] = {}
        self._archive: dict[str, str] = {}
        for family in families:
            self._adopt(Mode(family, {}), family.members)
        for event in events:
            self._apply(event)
        self.modes = _assign_ids(dict.fromkeys(self._mode_of.values()))

    def membership(self) -> Iterator[tuple[str, str]]:
        return ((signature, mode.id) for signature, mode in self._mode_of.items())

    def merged_in(self, mode: Mode) -> dict[str, Family]:
        """Return the families that were merged into a mode, by an id that splits each off again."""
        return {f"FM-{m.anchor}": m.family for m in mode.merged if m.anchor in mode.members}

    def why(self, mode: Mode) -> str:
        """Say why a mode's failures are together: by the rules, or by a person's merge or split."""
        families = {id(self._family_of[signature]) for signature in mode.members}
        if len(families) > 1:
            return (
                f"A person merged these failures, which the rules take for {len(families)} modes."
            )
        return mode.family.why

    def splits(self, mode: Mode) -> list[tuple[Mode, Mode]]:
        """Return the two sides of each split of or from a mode that one merge would take back."""
        sides = (
            (rest, part)
            for rest in self.modes.values()
            for event in rest.history
            if isinstance(event, ModeSplit) and not event.unmerge
            if (part := self._mode_of.get(event.parts[0].signature, rest)) is not rest
            if part.members.keys() == {anchor.signature for anchor in event.parts}
        )
        return [pair for pair in dict.fromkeys(sides) if mode in pair]

    def find(self, name: str) -> Mode:
        """Find a mode by its id, an id that it once had, an archive id, or a signature."""
        return self.modes.get(f"FM-{_digits(name)}") or self._mode_of[self.signature(name)]

    def signature(self, name: str) -> str:
        if signature := self._archive.get(name.strip().upper()):
            return signature
        prefix = _digits(name)
        found = sorted(s for s in self._mode_of if s.startswith(prefix))
        if len(prefix) < _SHORTEST_PREFIX or not found:
            raise ModeNotFound(f"There is no mode {name!r}. Take an id from the list of modes.")
        if len({self._mode_of[signature] for signature in found}) > 1:
            choices = ", ".join(f"FM-{signature}" for signature in found[:5])
            raise ModeNotFound(f"{name!r} fits several modes. Use a longer id: {choices}.")
        return found[0]

    def _apply(self, event: ModeEvent) -> None:
        if not (mode := self._mode_of.get(event.mode.signature)):
            return  # every failure that it was about has been erased
        mode.namesake = mode.namesake or event.mode.signature
        if isinstance(event, ModesMerged):
            self._merge(mode, event)
        elif isinstance(event, ModeSplit) and event.unmerge:
            self._unmerge(mode, event)
        elif isinstance(event, ModeSplit):
            self._split(mode, event)
        elif isinstance(event, ModeMarked):
            mode.marks.append(event)
        elif isinstance(event, ModeNoted) and event.archive_id:
            self._archive[event.archive_id] = event.mode.signature
        mode.history.append(event)

    def _merge(self, mode: Mode, event: ModesMerged) -> None:
        with _retitled(mode):
            for anchor in event.others:
                if (other := self._mode_of.get(anchor.signature, mode)) is not mode:
                    other.namesake = other.namesake or anchor.signature
                    self._absorb(mode, other)

    def _absorb(self, mode: Mode, other: Mode) -> None:
        self._adopt(mode, other.members.values())
        mode.history[:0] = other.history  # its notes only fill in what is missing
        if other.split_from is not mode or other.history:  # else it only takes back that split
            mode.merged += *(m for m in other.merged if m.anchor in other.members), other

    def _split(self, mode: Mode, event: ModeSplit) -> None:
        named = [part.signature for part in event.parts if part.signature in mode.members]
        if not named or len(set(named)) == len(mode.members):
            return
        whole = {frozenset(mode.members): mode.family}
        namesake = min(named, key=lambda each: each == mode.namesake)  # that id stays behind
        part = Mode(self._family_of[named[0]], {}, namesake, split_from=mode, former=whole)
        with _retitled(mode):
            self._adopt(part, [mode.members.pop(each) for each in sorted(set(named))])
            part.family, mode.family = _narrowed(part), _narrowed(mode)

    def _unmerge(self, mode: Mode, event: ModeSplit) -> None:
        named = [part.signature for part in event.parts if part.signature in mode.members]
        leaving = dict.fromkeys(filter(None, map(mode.merged_with, named)))
        if not leaving or mode.members.keys() <= {each for m in leaving for each in m.members}:
            return
        with _retitled(mode):
            part, *others = (self._release(mode, m) for m in leaving if m.anchor in mode.members)
        for other in others:
            self._absorb(part, other)

    def _release(self, mode: Mode, other: Mode) -> Mode:
        """Give back to a merged mode all that it brought, unless that has left since."""
        staying = {id(event) for event in mode.history}
        other.history = [event for event in other.history if id(event) in staying]
        other.merged = [each for each in other.merged if each in mode.merged]
        leaving, brought = other.members.keys() & mode.members, set(map(id, other.history))
        mode.history = [event for event in mode.history if id(event) not in brought]
        other.members = {}
        self._adopt(other, [mode.members.pop(each) for each in sorted(leaving)])
        gone = other, *other.merged
        mode.merged = [each for each in mode.merged if each not in gone]
        return other

    def _adopt(self, mode: Mode, members: Iterable[Member]) -> None:
        for member in members:
            mode.members[member.id] = member
            self._mode_of[member.id] = mode


@contextmanager
def _retitled(mode: Mode) -> Iterator[None]:
    """Let a mode's members change. If it has had the new ones before, it gets that title again."""
    mode.former[frozenset(mode.members)] = mode.family
    yield
    mode.family = mode.former.get(frozenset(mode.members), mode.family)


def _narrowed(mode: Mode) -> Family:
    """After a split, the family's title no longer describes either side."""
    members = sorted(mode.members.values())
    tools = {member.tool for member in members}
    return mode.family._replace(
        tool=tools.pop() if len(tools) == 1 else "",
        kind=members[0].kind,
        title=members[0].template,
        why="Split by hand from what the rules take for one mode.",
    )


def _assign_ids(modes: Iterable[Mode]) -> dict[str, Mode]:
    by_short_id: dict[str, list[Mode]] = defaultdict(list)
    for mode in modes:
        mode.namesake = mode.namesake or min(mode.members)
        by_short_id[mode.namesake[:_ID_DIGITS]].append(mode)
    for short, sharing in by_short_id.items():
        # A mode whose namesake was split off keeps the id that people know.
        keepers = [mode for mode in sharing if mode.namesake not in mode.members] or sharing
        for mode in sharing:
            mode.id = f"FM-{short if keepers == [mode] else mode.anchor}"
    return {mode.id: mode for sharing in by_short_id.values() for mode in sharing}


def _digits(name: str) -> str:
    return name.strip().lower().removeprefix("fm-")
