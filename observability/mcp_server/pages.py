"""Cuts a long answer into pages that fit a model's context."""

from backtrail.errors import InvalidInput

PAGE_BYTES = 16_000
"""About 4,000 tokens. Bytes follow tokens more closely than characters do, across scripts."""


def page_of(text: str, number: int) -> str:
    """Return one page of a text, with a last line that says how to get the next."""
    data, starts = text.encode(errors="backslashreplace"), [0]
    while len(data) - starts[-1] > PAGE_BYTES:
        limit = starts[-1] + PAGE_BYTES
        end = data.rfind(b"\n", limit - PAGE_BYTES // 2, limit) + 1 or limit
        while data[end] & 0xC0 == 0x80:  # inside a character
            end -= 1
        starts.append(end)
    if not 1 <= number <= len(starts):
        raise InvalidInput(f"Expected a page from 1 to {len(starts)}; found {number}.")
    page = data[starts[number - 1] : [*starts, len(data)][number]].decode()
    if len(starts) == 1:
        return page
    more = f" For more, call again with page={number + 1}." * (number < len(starts))
    return f"{page}\n[Page {number} of {len(starts)}.{more}]"
