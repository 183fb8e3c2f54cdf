import gzip
import html
import json
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic_core import to_json

from backtrail.errors import InvalidInput
from backtrail.events.values import map_text
from backtrail.tools.secrets import masking
from backtrail.tools.secrets.masking import mask, may_hold_secret, refresh, register_secret, reveal
from backtrail.tools.secrets.truncation import Capture

VALUE = "p@ss wörd/+\"'\\<9\n😀z"
NOISE = "Zq8Lm3Vx7Rt2Kd9Wb4Hn6Yc1Fs5Gj0Pa"
BEGIN, END = "-----BEGIN RSA PRIVATE" + " KEY-----", "-----END RSA PRIVATE KEY-----"
SHAPED = [
    f"sk-ant-api03-{NOISE}",
    f"OPENAI_API_KEY=sk-proj-{NOISE}",
    f"line\nghp_{NOISE}abcd",
    f"sk_live_{NOISE}",
    f"xoxb-1234-{NOISE}",
    f"AIza{NOISE}abc",
    "AKIA" + NOISE[:16].upper(),
    f"Authorization: Bearer {NOISE}",
    f"eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.{NOISE}",
    f"postgres://app:{NOISE}@db:5432/orders",
    f"redis://:a@b{NOISE}@cache",
    f"https://example.test/v1?api_key={NOISE}&q=1",
    f"{BEGIN}\n{NOISE * 2}\n{NOISE}==\n{END}",
    f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0F\n\n{NOISE * 2}\n{END}",
    json.dumps({"private_key": f"{BEGIN}\n{NOISE * 2}\n{END}\n"}),
    f"{BEGIN}\r\n{NOISE * 2}\r\n{NOISE}",
]
ORDINARY = [
    "task-0123456789abcdef0123456789abcdef and risk-assessment-for-the-year-2027",
    "class='sk-folding-cube-grid-container' or pip install sk-learn-extra-something-long",
    "the bearer responsibilities; Authorization: Bearer YOUR_ACCESS_TOKEN_HERE; Bearer $TOKEN",
    "Basic information and Basic authentication",
    "da39a3ee5e6b4b0d3255bfef95601890afd80709 550e8400-e29b-41d4-a716-446655440000",
    "postgres://user:password@host postgres://postgres:postgres@db https://u:${PASS}@h",
    "http://localhost:8080/a@b ssh://git@host:22/x http://host:80,ann@example.test http://[::1]:80",
    f'if text.startswith("{BEGIN}") and text.endswith("{END}"):',
    "OPENAI_API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxxxxxx password = input() ?api_key=YOUR_API_KEY",
    "nul \0, a lone \ud800 and 日本語",
]


@pytest.mark.parametrize(
    "encode",
    [
        str,
        quote,
        quote_plus,
        json.dumps,
        repr,
        ascii,
        html.escape,
        lambda text: quote(quote(text, safe="")),
        lambda text: json.dumps(json.dumps(text, ensure_ascii=False)),
        lambda text: repr(text.encode()),
        lambda text: text.encode().hex(),
        lambda text: b64encode(text.encode()).decode(),
        lambda text: urlsafe_b64encode(b"u:" + text.encode()).decode(),
        lambda text: b64encode(b"abc:" + text.encode() + b"!").decode(),
    ],
)
def test_a_registered_value_is_masked_in_each_encoding(encode):
    reference = register_secret("db", VALUE)
    masked = mask(f"before {encode(VALUE)} after")
    assert reference in masked
    assert len(masked) <= len(f"before {reference}(escaped) after") + 10
    assert ("(escaped)" in masked) == (VALUE not in encode(VALUE))
    assert may_hold_secret(to_json(encode(VALUE)))


@pytest.mark.parametrize("text", SHAPED)
def test_key_shapes_are_masked(text):
    masked = mask(text)
    assert NOISE[:16].lower() not in masked.lower()
    assert mask(masked) == masked


def test_a_basic_login_is_masked():
    assert mask("Basic " + b64encode(b"ann:open sesame").decode()) == "Basic [masked:password]"


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


def test_real_transcripts_are_left_alone(shared_data):
    data = gzip.decompress((shared_data / "transcripts/claude_code_github.jsonl.gz").read_bytes())
    for line in data.splitlines()[:3000]:
        value = json.loads(line)
        assert map_text(value, mask) == value


def test_only_declared_references_are_revealed():
    stripe, other = register_secret("stripe", f"sk_live_{NOISE}\n"), register_secret("b", "hunter2")
    masked = mask(f"Bearer sk_live_{NOISE} pg://u:hunter2@h")
    assert masked == f"Bearer {stripe} pg://u:{other}@h"
    assert reveal({"a": [masked]}, ["b", "absent"]) == {"a": [f"Bearer {stripe} pg://u:hunter2@h"]}


def test_keys_that_are_masked_alike_keep_their_items():
    masked = map_text({f"sk-{NOISE}": 1, f"sk-{NOISE[::-1]}": 2}, mask)
    assert masked == {"[masked:api_key]": 1, "[masked:api_key] (2)": 2}


def test_a_rotated_value_stays_masked():
    register_secret("key", "first-value")
    register_secret("key", "second-value")
    assert mask("first-value second-value") == "[secret:key] [secret:key]"
    assert reveal("[secret:key]", ["key"]) == "second-value"


def test_values_that_overlap_each_other_or_a_reference():
    register_secret("a", "abcdefgh")
    register_secret("b", "efghijkl")
    register_secret("c", "secret")
    assert mask("abcdefghijkl secret") == "[secret:a][secret:b] [secret:c]"


def test_provider_keys_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("MISTRAL_API_KEY", NOISE)
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    monkeypatch.setenv("MAX_TOKEN", "10000000")
    refresh()
    assert mask(f"{NOISE} ollama 10000000") == "[secret:MISTRAL_API_KEY] ollama 10000000"


@pytest.mark.parametrize(("name", "value"), [("a", "abc"), ("a", None), ("a b", "long enough")])
def test_a_bad_registration_is_refused(name, value):
    with pytest.raises(InvalidInput):
        register_secret(name, value)


@pytest.mark.parametrize("copies", [2, 20_000])
def test_a_cut_never_leaves_half_a_secret(copies):
    register_secret("k", NOISE)
    for limit in (5, 40, 50, 30_000):
        kept = Capture(limit, NOISE.encode() * copies)
        assert not kept.truncated or b"Zq8" not in kept.head()


@given(
    st.text(st.characters(codec="utf-8"), min_size=6, max_size=12),
    st.lists(st.sampled_from([*SHAPED, *ORDINARY[:-1], None, "\n", "\0", "é"]) | st.text()),
)
def test_masking_is_complete_idempotent_and_announced_by_the_prefilter(value, parts):
    assume(len(value.strip()) >= 6)
    masking._registry = masking._Registry()
    register_secret("k", value)
    text = "".join(value if part is None else part for part in parts)
    masked = mask(text)
    assert value.strip() not in masked
    assert mask(masked) == masked
    if masked != text:
        assert may_hold_secret(to_json({"text": text}))
        assert may_hold_secret(json.dumps([text]).encode())
