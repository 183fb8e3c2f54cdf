"""A run as the judge reads it: numbered passages of quoted text, cut to fit a context."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from backtrail.events import Definition, Event, Verdict
from backtrail.events.findings import Finding
from backtrail.events.values import as_text
from backtrail.projections.prompt.messages import tokens
from backtrail.projections.run.timeline import timeline

MARGIN = "| "
"""Opens each line of recorded text, which therefore cannot pass for a heading."""

_SHORTEST = 200
"""Characters. Sooner than cut passages shorter, whole ones are left out."""
_RULES_SHARE = 8
"""The agent's instructions are what it is held to, so they get this many times the room."""
_LABELS = {"Input": "User", "Answer": "Agent", "Action": "Call", "Observation": "Result"}
_LEADS_TO_A_STEP = frozenset({"Input", "User", "System", "Answer", "Notice", "Ended"})
_GAP = "[{:,} passages are left out here]"


class Passage(NamedTuple):
    """One thing that was said, called or returned in a run."""

    heading: str
    text: str
    share: int = 1
    """How much room it gets beside the others, when passages must be cut."""
    important: bool = False
    """It is among the last to be left out."""


def setup_passages(definition: Definition) -> Iterator[Passage]:
    """Yield the instructions and the tools that the agent had."""
    if definition.instructions:
        yield Passage("[setup] Instructions", definition.instructions, _RULES_SHARE, True)
    for tool in definition.tools:
        yield Passage("[setup] Tool", f"{tool.name}: {tool.description} {as_text(tool.parameters)}")


def run_passages(events: Iterable[Event], earlier: bool = False) -> Iterator[Passage]:
    """Yield what happened in a run, or in an `earlier` turn of its conversation.

    What people said about the run is left out, so that agreeing with them means something.
    """
    step = 0
    for entry in timeline(event for event in events if not _is_an_opinion(event)):
        step = entry.step or step
        if entry.text:
            number = step + (entry.label in _LEADS_TO_A_STEP)
            place = "earlier turn" if earlier else f"step {max(number, 1)}"
            yield Passage(
                f"[{place}] {_LABELS.get(entry.label, entry.label)}",
                entry.text,
                _RULES_SHARE if entry.label == "System" else 1,
                not earlier and entry.tone in ("error", "person"),
            )


def _is_an_opinion(event: Event) -> bool:
    return isinstance(event, Finding) or (isinstance(event, Verdict) and not event.name)


def fitted(passages: Sequence[Passage], room: int) -> str:
    """Return the passages as text of at most `room` tokens.

    The longest lose their middles first. If that is not enough, passages are left out.
    """
    kept = _those_that_fit(passages, room)

    def text(chars: int) -> str:
        parts = []
        for is_kept, group in groupby(range(len(passages)), kept.__contains__):
            indexes = list(group)
            shown = (_quoted(passages[index], chars) for index in indexes)
            parts += list(shown) if is_kept else [_GAP.format(len(indexes))]
        return "\n".join(parts)

    longest = min(max((len(passage.text) for passage in passages), default=0), 8 * room)
    if tokens(whole := text(longest)) <= room:
        return whole
    lengths = range(_SHORTEST, longest)
    fitting = bisect_right(lengths, room, key=lambda chars: tokens(text(chars)))
    return text(_SHORTEST + max(fitting - 1, 0))


def _those_that_fit(passages: Sequence[Passage], room: int) -> set[int]:
    """The passages to show: the ends of the run, then errors and people's words, then inwards."""
    sizes = [tokens(_quoted(passage, _SHORTEST)) + 1 for passage in passages]
    if sum(sizes) <= room:
        return set(range(len(passages)))

    def priority(index: int) -> tuple[bool, bool, int]:
        from_an_end = min(index, len(passages) - 1 - index)
        return from_an_end > 2, not passages[index].important, from_an_end

    kept: set[int] = set()
    gap = tokens(_GAP.format(len(passages))) + 1
    room -= gap
    for index in sorted(range(len(passages)), key=priority):
        size = sizes[index] + gap * kept.isdisjoint((index - 1, index + 1))
        if size <= room:
            kept.add(index)
            room -= size
    return kept


def _quoted(passage: Passage, chars: int) -> str:
    text, half = passage.text, max(chars, _SHORTEST) * passage.share // 2
    if len(text) <= 2 * half + 1:
        return f"{passage.heading}\n{quote(text)}"
    cut = f"[{len(text) - 2 * half:,} characters are left out here]"
    return "\n".join((passage.heading, quote(text[:half]), cut, quote(text[-half:])))


def quote(text: str) -> str:
    """Return recorded text with the margin before each of its lines."""
    return "\n".join(MARGIN + line for line in text.splitlines() if line.strip())
