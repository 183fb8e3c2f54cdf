"""What a release has stored keeps opening. Never regenerate the fixture: add another."""

import json
from contextlib import suppress
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail import Review, import_files
from backtrail.errors import DamagedLog
from backtrail.events import Journal
from backtrail.events.commit import decode_commit, encode_event
from support.agents import reasons, results
from support.names import locate

FIXTURE = Path(__file__).with_name("format_1") / "log.jsonl"
COMMITS = FIXTURE.read_bytes().splitlines()


def test_a_journal_keeps_its_stream_and_subject():
    assert locate(Journal("ticket-1")) == (
        "BACKTRAIL_LOG_3",
        "backtrail.log.3.run.737ce60fccf9da889f4605c0a20479b5",
    )


def test_no_stored_field_is_dropped_or_changes_its_default():
    for line in COMMITS:
        again = [json.loads(encode_event(event)) for event in decode_commit(line).events]
        assert again == json.loads(line)["events"]


async def test_a_log_of_format_1_opens_whole(engine):
    await import_files(engine.log, FIXTURE)

    run = await engine.load("ticket-1")
    page = {"text": "订单\0 " + "x" * 500}
    assert results(run) == [
        "booked",
        "Rejected",
        "No.",
        "late",
        "found",
        "hi",
        *[page] * 7,
        "Stopped",
    ]
    assert (run.status, run.data, run.tokens, round(run.cost, 3)) == (
        "cancelled",
        {"seen": 9},
        (133, 26, 0),
        0.107,
    )
    assert (run.undo.observations[0].output, run.compacted.steps) == ("released", 10)
    assert (await engine.services.definitions.load(run.definition)).instructions == "Be brief."
    assert (await engine.load("ticket-2")).earlier == (run,)
    assert (await engine.load("ticket-1/c5-1")).parent.call_id == "c5-1"
    assert reasons(await engine.load("waiting")) == ["approval"] * 2
    assert results(await engine.load("fork")) == ["booked"]
    assert "A cause." in repr(await Review(engine).mode("FM-e113d7be"))


@settings(max_examples=300)
@given(
    st.sampled_from(COMMITS),
    st.integers(0, 10**6),
    st.integers(0, 20),
    st.binary(max_size=4) | st.sampled_from([b"null", b"[" * 10**5, b"1e999"]),
)
def test_a_mangled_commit_is_read_or_refused_by_name(line, at, length, patch):
    at %= len(line)
    with suppress(DamagedLog):
        assert decode_commit(line[:at] + patch + line[at + length :]).v == 1
