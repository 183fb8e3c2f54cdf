"""What a user said in the middle of a run, and whether it still answers the agent. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from backtrail.engine.evals.calls import Entry, Writes, with_writes
from backtrail.engine.replay.recording import Recording
from backtrail.events import Message, Thought
from backtrail.events.values import as_text

_SHARED_WORDS = 0.7
_NEGATION = re.compile(r"not|no|never|cannot|unable|\w+n['’]t")


@dataclass
class UserTurn:
    """The messages that followed one reply of the model. They may be none."""

    run: str
    position: int
    """The reply's place among the run's events."""
    step: int
    """How many steps the run had taken by then."""
    after: frozenset[str] | None
    """The words that the agent had said, or None if the user spoke while it was at work."""
    writes: Writes
    messages: list[Message] = field(default_factory=list)
    is_last: bool = False
    """The agent did not reply again."""

    @property
    def key(self) -> str:
        """The key that its first message gets in a fork, which shows that it has been used."""
        return f"{self.run}#{self.position}"

    def answers(self, said: frozenset[str]) -> bool:
        """Whether the agent has said much the same: most words, every number and every "not"."""
        if self.after is None:
            return True
        differing = self.after ^ said
        if any(_NEGATION.fullmatch(word) or re.search(r"\d", word) for word in differing):
            return False
        return len(differing) <= (1 - _SHARED_WORDS) * len(self.after | said)


def words(reply: Thought) -> frozenset[str]:
    """Return the words of a reply without calls."""
    text = reply.text if reply.answer is None else as_text(reply.answer)
    return frozenset(re.findall(r"\w+(?:['’.]\w+)*", text.casefold()))


def user_turns(recording: Recording, entries: Sequence[Entry]) -> list[UserTurn]:
    """Return the turns that the agent replied to, and then the end of the conversation."""
    turns = list(_after_each_reply(recording, entries))
    if turns:
        turns[-1].is_last = True
    return [turn for turn in turns if turn.messages or turn.is_last]


def _after_each_reply(recording: Recording, entries: Sequence[Entry]) -> Iterator[UserTurn]:
    step, turn, by_step = 0, None, defaultdict(list)
    for entry in entries:
        by_step[entry.step].append(entry)
    writes = with_writes(frozenset(), by_step[0])
    for position, event in enumerate(recording.events):
        if isinstance(event, Thought) and not (event.error or event.then):
            if event.step:
                step = event.step
                writes = with_writes(writes, by_step[step])
            turn = UserTurn(
                recording.id, position, step, None if event.step else words(event), writes
            )
            yield turn
        elif isinstance(event, Message) and event.call_id is None and turn:
            turn.messages.append(event)
