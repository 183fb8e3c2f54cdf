"""A prompt's history in an API's own form. Each turn is converted once, and carried forward."""

from collections.abc import Container, Sequence
from copy import copy
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby, islice
from typing import Any

from pydantic_core import to_json

from backtrail.engine.models.signed import Part, Signer
from backtrail.engine.models.turns import CallIds, reply_parts, user_turn
from backtrail.engine.models.wires.base import Wire
from backtrail.engine.models.wording import Wording, is_blank
from backtrail.projections.prompt.incremental import Carried
from backtrail.projections.prompt.messages import Prompt, PromptMessage
from backtrail.tools.secrets.masking import mask


@dataclass(frozen=True, eq=False)
class Form:
    """All that decides how a history is written, besides its messages."""

    wire: Wire[Any]
    wording: Wording
    signer: Signer | None
    """None for a server that takes no thinking back."""
    refused: Container[str]
    """The digests of signed parts that the server has turned down."""
    trusts_first_release: bool
    """Whether thinking that was stored with no digest of its prompt may still fit."""


class Transcript:
    """The turns written so far, and a digest of all that they say."""

    def __init__(self, form: Form) -> None:
        self.form, wording = form, form.wording
        self.head = form.wire.head(wording.instructions, wording.tools)
        self.items: list[Any] = []
        self.signed: list[str] = []
        """The digests of the signed parts among the items."""
        self.tokens = Prompt(wording.instructions, wording.tools, ()).tokens
        self.opened_with_thinking: bool | None = None
        """Of the reply that began the present round of calls, if one is under way."""
        self._ids = CallIds()
        # Masked, or the digest would let a reader of the log test guesses at a secret.
        self._hash = sha256(mask(wording.instructions).encode(errors="replace"))
        self._hash.update(to_json([(t.name, t.description, t.parameters) for t in wording.tools]))

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:16]

    def branch(self) -> "Transcript":
        """Return a copy to add to, which is valid until this one grows."""
        other = copy(self)
        other.items, other.signed = self.items.copy(), self.signed.copy()
        other._ids, other._hash = CallIds(self._ids), self._hash.copy()
        return other

    def add(self, messages: Sequence[PromptMessage], is_last: bool) -> None:
        """Write the next stretch of the history."""
        wire, said = self.form.wire, self.form.wording.messages(messages, not self.items, is_last)
        self.tokens += sum(message.tokens for message in said)
        for is_reply, group in groupby(said, lambda message: message.role == "assistant"):
            if is_reply:
                [reply] = group
                parts = list(reply_parts(reply, self._own_parts(reply), self._ids))
                if self.opened_with_thinking is None:
                    self.opened_with_thinking = parts[0].stored.kind == "thinking"
                self.items += wire.reply(parts)
                self._hash.update(to_json([(part.stored.signature, *part[1:]) for part in parts]))
            else:
                turn = user_turn(group, self._ids, wire.media_types)
                if not turn.results:
                    self.opened_with_thinking = None
                self.items += wire.user(turn)
                self._hash.update(to_json(turn))

    def _own_parts(self, message: PromptMessage) -> Sequence[Part]:
        form = self.form
        signed = form.signer and form.signer.own(message.provider)
        if not signed or signed.digest in form.refused:
            return ()
        if form.wire.binds_thinking:
            fits = signed.prefix == self.digest if signed.prefix else form.trusts_first_release
            if not fits:
                return ()
        self.signed.append(signed.digest)
        return signed.parts


_carried = Carried[tuple[tuple[PromptMessage, ...], Transcript]]()


def transcribe(blank: Transcript, messages: tuple[PromptMessage, ...]) -> Transcript:
    """Return the messages written after `blank`, reusing what the run's last request wrote.

    What comes before the model's latest reply is settled, so that is what is carried.
    """
    backwards = range(len(messages) - 1, 0, -1)
    starts = list(islice((at for at in backwards if _starts_reply(messages, at)), 2))
    cut, keys = starts[0] if starts else 0, [messages[at] for at in reversed(starts)]
    kept = _carried.take(keys, (blank,))
    done, settled = kept[1] if kept else ((), None)
    if settled is None or len(done) > cut or messages[: len(done)] != done:
        done, settled = (), blank.branch()
    if len(done) < cut:
        settled.add(messages[len(done) : cut], is_last=False)
    _carried.keep(keys, (blank,), (messages[:cut], settled))
    whole = settled.branch()
    whole.add(messages[cut:], is_last=True)
    return whole


def _starts_reply(messages: Sequence[PromptMessage], at: int) -> bool:
    message, before = messages[at], messages[at - 1]
    return message.role == "assistant" != before.role and not any(map(is_blank, (message, before)))
