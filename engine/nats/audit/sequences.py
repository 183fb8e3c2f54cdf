"""Sets of stream sequences. A set is an integer in which bit n stands for sequence n."""

import re
import time
import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection
from datetime import UTC, datetime
from itertools import islice

_RANGES_NAMED = 5


def span(after: int, until: int) -> int:
    """Return the set of sequences with `after < sequence <= until`."""
    return ((1 << max(until - after, 0)) - 1) << (after + 1)


def as_set(seqs: Collection[int]) -> int:
    """Return the set of these sequences."""
    bits = bytearray(max(seqs, default=0) // 8 + 1)
    for seq in seqs:
        bits[seq // 8] |= 1 << seq % 8
    return int.from_bytes(bits, "little")


def pack(seqs: int) -> str:
    """Encode a set as compressed text."""
    return b64encode(zlib.compress(seqs.to_bytes(seqs.bit_length() // 8 + 1, "little"))).decode()


def unpack(text: str) -> int:
    """Decode a set that `pack` encoded."""
    return int.from_bytes(zlib.decompress(b64decode(text)), "little")


def describe(stream: str, seqs: int, since: float | None, until: float | None) -> str:
    """Return a sentence that says which commits a stream lost, and when they were written."""
    found = islice(re.finditer("1+", f"{seqs:b}"[::-1]), _RANGES_NAMED + 1)
    ranges = [f"{r.start()}-{r.end() - 1}" if len(r[0]) > 1 else f"{r.start()}" for r in found]
    ranges[_RANGES_NAMED:] = ["..."] if ranges[_RANGES_NAMED:] else []
    return (
        f"{stream} has lost at least {seqs.bit_count():,} of its acknowledged commits (sequences "
        f"{', '.join(ranges)}), written between {when(since) if since else 'its start'} and "
        f"{when(until or time.time())}."
    )


def when(at: float) -> str:
    """Format a timestamp in UTC."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"
