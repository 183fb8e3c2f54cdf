"""A record that holds one whole conversation in a provider's own messages."""

from collections.abc import Iterator

from backtrail.engine.importers.chats import Conversation, find_messages, is_exchange, read_chat
from backtrail.engine.importers.fields import Fields, label, objects_in
from backtrail.engine.importers.formats.format import Format, Origin, Piece
from backtrail.engine.importers.transcript import Transcript
from backtrail.errors import InvalidInput

_OF_A_TRACE = frozenset(
    {
        *("span_id", "spanId", "root_span_id", "span_parents", "span_attributes", "op_name"),
        *("parent_id", "parentId", "parent_span_id", "parentSpanId", "parent_run_id"),
    }
)
STEP_LISTS = frozenset(
    {
        *("spans", "observations", "steps", "children", "calls", "generations", "events"),
        *("nodes", "trajectory"),
    }
)
"""What tracers call the parts of one run."""
_CONVERSATIONS = {"messages", "traj", "trajectory", "history", "conversation", "conversations"}


def is_named_a_conversation(record: Fields) -> bool:
    """Tell whether its messages stand under a name for a conversation, and not, say, `input`."""
    found = find_messages(record)
    return bool(found and _is_conversation(found))


def _is_conversation(found: Conversation) -> bool:
    return found.key in _CONVERSATIONS and not found.is_in_a_call


def _claims(record: Fields, origin: Origin) -> bool:
    found = find_messages(record)
    if not found or _is_conversation(found):
        return bool(found)
    # Some tracer's trace, or a step of one, may quote a prompt. That is not the whole run.
    steps = (record[key] for key in STEP_LISTS.intersection(record) if key != found.key)
    return _OF_A_TRACE.isdisjoint(record) and not any(map(objects_in, steps))


def _read(record: Fields, origin: Origin) -> Iterator[Transcript | Piece]:
    found = find_messages(record)
    assert found
    transcript = read_chat(record, found.holder, found.messages)
    transcript.is_exchange = is_exchange(record)
    if transcript.is_exchange or _is_conversation(found):
        yield transcript
    else:
        run = label(record, "trace_id", "traceId") or transcript.digest
        yield Piece(run, transcript, transcript.digest)


def _join(held: list[Transcript]) -> Transcript:
    if len(held) > 1:
        raise InvalidInput(
            f"the format is unknown: {len(held)} records of one trace each quote some messages. "
            "`backtrail import --help` lists the formats"
        )
    return held[0]


_COLUMNS = """id run_id trace_id conversation_id session_id agent agent_name agent_version version
    tenant task task_id instance_id expected success started_at start_time created_at timestamp
    created date ended_at end_time finished_at completed_at messages conversation conversations
    history trajectory request response system system_prompt model usage cost cost_usd total_cost
    total_cost_usd error metadata"""
FORMAT = Format("chat transcripts", _claims, _read, _join, is_generic=True, columns=_COLUMNS)
