"""Lets a process that never loaded the app, such as `backtrail send`, mask the app's secrets.

Whoever knows a secret stores its fingerprint. Whoever stores typed text first tries each stretch of
it against the fingerprints, and so learns the secrets in it. The hash is salted and slow, because a
reader of the log can try guesses in the same way.
"""

import asyncio
import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from secrets import token_hex
from urllib.parse import unquote
from zlib import crc32

from backtrail.engine.log.encode import map_content
from backtrail.engine.log.protocol import Conflict, Log
from backtrail.errors import DamagedLog
from backtrail.events import START, Event, Journal
from backtrail.events.commit import encode_event
from backtrail.events.shared import SecretRegistered
from backtrail.tools.secrets.masking import has_key_shape, learn, registered_values

FINGERPRINTS = "fingerprints"

_ROTATIONS = 4
"""The values of one name that are looked for. Each costs time, and a token may change hourly."""
_BASE64 = re.compile(r"[A-Za-z0-9+/]+")
_EDGE = 1024


class Fingerprints:
    """Publishes this process's fingerprints, and searches text for those of others."""

    def __init__(self, log: Log) -> None:
        self._log, self._read_at = log, float("-inf")
        self._journal, self._end = Journal(FINGERPRINTS, "log"), START
        self._stored: dict[str, deque[SecretRegistered]] = defaultdict(
            lambda: deque(maxlen=_ROTATIONS)
        )
        self._known: dict[SecretRegistered, str] = {}
        """The value behind each fingerprint that this process has matched."""
        self._published: set[str] = set()
        self._lock = asyncio.Lock()

    async def publish(self, now: float) -> None:
        """Store a fingerprint of each of this process's secrets that has none."""
        while not (values := registered_values()).keys() <= self._published:
            async with self._lock:
                new = [value for value in _latest(values) if value not in self._published]
                if wanted := [value for value in new if not has_key_shape(value)]:
                    await self._read(now)
                    stored = {self._known.get(each) for each in self._all()}
                    wanted = [value for value in wanted if value not in stored]
                try:
                    for value in wanted:
                        event = _fingerprint(value, values[value]).model_copy(update={"at": now})
                        await self._log.append(self._journal, self._end, [encode_event(event)])
                        self._known[event] = value
                        await self._read(now)
                    self._published.update(values)
                except Conflict:
                    self._end = START  # our end may be one that the log has lost

    async def recognise(self, events: Sequence[Event], now: float, max_age: float = 0) -> None:
        """Learn the secrets that these events hold, so that `encode` masks them.

        Fingerprints that were read less than `max_age` seconds ago are not read again.
        """
        async with self._lock:
            if not 0 <= now - self._read_at < max_age:
                await self._read(now)
            unknown = [each for each in self._all() if each not in self._known]
        if unknown and (texts := _texts(events)):
            for fingerprint, value in await asyncio.to_thread(list, _search(unknown, texts)):
                learn(value, fingerprint.reference)

    async def _read(self, now: float) -> None:
        """Catch up, and note which fingerprints are of this process's own secrets."""
        try:
            events, self._end = await self._log.read(self._journal, self._end)
        except DamagedLog:  # it must not stop every run, so all processes move to the next journal
            self._journal, self._end = Journal(f"{self._journal.name}+", "log"), START
            await self._read(now)
            return
        self._read_at = now
        for event in events:
            assert isinstance(event, SecretRegistered)
            self._stored[event.reference].append(event)
        unknown = [each for each in self._all() if each not in self._known]
        if unknown and (values := {_encoded(value) for value in registered_values()}):
            for fingerprint, value in _search(unknown, values, whole=True):
                self._known[fingerprint] = value
                await asyncio.sleep(0)  # each takes a slow hash

    def _all(self) -> list[SecretRegistered]:
        return [each for rotations in self._stored.values() for each in rotations]


def _latest(references: Mapping[str, str]) -> list[str]:
    """The last values of each name. Publishing older ones would push these out."""
    by_name = defaultdict(list)
    for value, reference in references.items():
        by_name[reference].append(value)
    return [value for values in by_name.values() for value in values[-_ROTATIONS:]]


def _texts(events: Sequence[Event]) -> set[bytes]:
    found: set[bytes] = set()

    def edges(match: re.Match[str]) -> str:
        """Nobody typed the middle of a picture, and searching it would take seconds."""
        run = match[0]
        return run if len(run) <= 2 * _EDGE else f"{run[:_EDGE]} {run[-_EDGE:]}"

    def collect(text: str) -> str:
        typed = _BASE64.sub(edges, text)
        found.update(_encoded(form) for form in (typed, unquote(typed)) if form)
        return text

    map_content(tuple(events), collect)
    return found


def _search(
    fingerprints: Iterable[SecretRegistered], texts: set[bytes], whole: bool = False
) -> Iterator[tuple[SecretRegistered, str]]:
    """Each fingerprint that matches a stretch of one of the texts, with that stretch."""
    words = texts if whole else {word for text in texts for word in text.split()}
    for each in fingerprints:
        size, seed, bits = each.size, crc32(each.salt.encode()), _quick_bits(each.size)
        candidates = {
            stretch
            for text in (texts if each.has_spaces else words)
            if not whole or len(text) == size
            for start in range(len(text) - size + 1)
            if crc32(stretch := text[start : start + size], seed) & bits == each.quick
        }
        if found := next((c for c in candidates if _slow(c, each.salt) == each.slow), None):
            yield each, found.decode(errors="surrogatepass")


@lru_cache(maxsize=1024)
def _fingerprint(value: str, reference: str) -> SecretRegistered:
    data, salt = _encoded(value), token_hex(16)
    return SecretRegistered(
        at=0,
        reference=reference,
        size=len(data),
        has_spaces=len(data.split()) > 1,
        salt=salt,
        quick=crc32(data, crc32(salt.encode())) & _quick_bits(len(data)),
        slow=_slow(data, salt),
    )


def _quick_bits(size: int) -> int:
    """Each bit halves a guesser's work as well as ours, so a short secret gives fewer away."""
    return (1 << min(size + 3, 16)) - 1


@lru_cache(maxsize=1024)
def _slow(data: bytes, salt: str) -> str:
    return hashlib.scrypt(data, salt=salt.encode(), n=2**13, r=8, p=1, dklen=16).hex()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
