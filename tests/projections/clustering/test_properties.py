import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail.projections.clustering import cluster, explain, guess_kind, signature

FRAGMENTS = [
    *"\n \"'`{}[]()<>:=\\.,7",
    *("Traceback (most recent call last)", ":\n", "KeyError: ", "Caused by: ", "  at f(1)", "E   "),
    *('{"error": ', '"message": ', '"loc": ', "\\ud800", "\\n  ", "<html>", "</p>", "<p>", "<*>"),
    *("Result(ok=", "a=None ", "near ", "SELECT a FROM ", "^", "{a: "),
    *("<a><b>", "</a>", "a: b\n", "```json\n", "(1, ", "b'", "HTTP/1.1 500\na: b\n\n", "model: "),
    *("1 validation error for X\n", "Exit code 1", "missing field ", "404", "不存在", "\x1b[", "a"),
]
messages = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=30).map("".join)

WORDS = ["user", "order", "ann", "bo", "cy", "not found", "invalid", "in", "is", "x_y", ":", "7"]
signatures = st.builds(
    signature,
    st.sampled_from(["a", "b", "c"]),
    st.sampled_from(["unknown", "timeout"]),
    st.lists(st.sampled_from(WORDS), max_size=4).map(lambda words: " ".join(["user", *words])),
)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(messages, st.sampled_from(["", "KeyError"]), st.sampled_from(["unknown", "bad_output"]))
def test_any_text_gets_a_signature_that_can_be_stored(message, type, kind):
    signed = signature("tool", kind, message, type)
    [mode] = cluster([signed])
    assert 0 < len(mode.title) <= 100
    assert "\n" not in signed.template
    assert all(text.encode() for text in (mode.why, *explain("tool", guess_kind(message), message)))


@settings(derandomize=True, deadline=None)
@given(st.lists(signatures, max_size=40), st.randoms())
def test_modes_hold_each_signature_once_whatever_the_order_and_counts(signed, chance):
    found = cluster(signed)
    assert sorted(each for mode in found for each in mode.signature_ids) == sorted(
        {s.id for s in signed}
    )
    repeated = signed + signed[::2]
    chance.shuffle(repeated)
    assert cluster(repeated) == found


@settings(derandomize=True, deadline=None)
@given(st.lists(signatures, min_size=10, max_size=40), st.lists(signatures, max_size=40))
def test_new_signatures_never_split_a_mode(old, new):
    later = [set(mode.signature_ids) for mode in cluster(old + new)]
    for mode in cluster(old):
        assert any(ids.issuperset(mode.signature_ids) for ids in later)


@pytest.mark.parametrize("fragment", FRAGMENTS)
def test_a_huge_repetitive_message_gets_a_short_template(fragment):
    assert len(signature("tool", "unknown", fragment * 1_000_000).template) < 400
