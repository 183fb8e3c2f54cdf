"""A record that holds one whole conversation in a provider's own messages."""

from collections.abc import Iterator

from backtrail.engine.importers.chats import find_messages, is_exchange, read_chat
from backtrail.engine.importers.fields import Fields
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.transcript import Transcript

_OF_A_TRACE = frozenset(
    {
        *("span_id", "spanId", "root_span_id", "span_parents", "span_attributes", "op_name"),
        *("parent_id", "parentId", "parent_span_id", "parentSpanId", "parent_run_id"),
        *("spans", "observations"),
    }
)
_CONVERSATIONS = {"messages", "traj", "trajectory", "history", "conversation", "conversations"}


def is_named_a_conversation(record: Fields) -> bool:
    """Tell whether its messages stand under a name for a conversation, and not, say, `input`."""
    found = find_messages(record)
    return bool(found and found.key in _CONVERSATIONS and not found.is_in_a_call)


def _claims(record: Fields, origin: Origin) -> bool:
    found = find_messages(record)
    # A step of some tracer's trace may quote a prompt, and is no run.
    return bool(found) and (_OF_A_TRACE.isdisjoint(record) or is_named_a_conversation(record))


def _read(record: Fields, origin: Origin) -> Iterator[Transcript | Piece]:
    found = find_messages(record)
    assert found
    transcript = read_chat(record, found.holder, found.messages)
    transcript.is_exchange = is_exchange(record)
    if transcript.is_exchange or (found.key in _CONVERSATIONS and not found.is_in_a_call):
        yield transcript
    else:
        yield Piece(f"{origin.batch} {transcript.digest}", transcript)


FORMAT = Format("chat transcripts", _claims, _read, lambda held: held[0], is_generic=True)
