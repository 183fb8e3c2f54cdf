from hypothesis import given
from hypothesis import strategies as st

from backtrail import register_secret
from backtrail.tools.secrets.masking import mask
from backtrail.tools.secrets.stream import StreamMask

KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2] * 3])
TEXTS = [
    "It is quartz lantern 密码 meadow, not quartz lantern alone. 好的",
    "Send Authorization: Bearer a8F3kQ9zL2mX7pR4vT6wY1bN5cJ0 with it.",
]


def streamed(text, size):
    stream = StreamMask()
    shown = "".join(stream.add(text[at : at + size]) for at in range(0, len(text), size))
    return shown + stream.rest()


@given(st.sampled_from(TEXTS), st.integers(1, 30))
def test_pieces_are_masked_as_the_whole_text_is(text, size):
    register_secret("PHRASE", "quartz lantern 密码 meadow")
    assert streamed(text, size) == mask(text) != text


@given(st.integers(1, 30))
def test_no_line_of_a_private_key_is_shown(size):
    shown = streamed(f"Here:\n{KEY}\n-----END PRIVATE KEY-----\nKeep it safe.", size)
    assert "MIIE" not in shown
    assert shown.endswith("Keep it safe.")


def test_ordinary_words_are_not_held_back():
    stream = StreamMask()
    assert [stream.add(piece) for piece in ("Hel", "lo there, ", "好")] == [
        "",
        "Hello there, ",
        "好",
    ]
