"""The key-value store as a NATS KV bucket."""

import logging
from typing import Self

from pydantic_core import from_json, to_json

from backtrail.engine.nats import fetch
from backtrail.engine.nats.requests import (
    OUT_OF_SPACE,
    WAIT_FOR_SPACE,
    Requester,
    error_code,
    refusal,
)
from backtrail.engine.nats.streams import (
    EXPECTED_HEADER,
    NANOSECONDS,
    WRONG_SEQUENCE,
    ensure_stream,
)
from backtrail.events import Json

logger = logging.getLogger("backtrail")


class NatsKeyValue:
    """A `KeyValue` that keeps JSON values in one bucket."""

    def __init__(self, requester: Requester, bucket: str) -> None:
        self._requester, self._stream, self._prefix = requester, f"KV_{bucket}", f"$KV.{bucket}."
        # A leaf node passes on `$KV` subjects only under the prefix of a domain.
        self._route = f"{requester.api_prefix}." if requester.domain else ""
        self._is_cache = self._has_warned = False

    @classmethod
    async def open(
        cls, requester: Requester, replicas: int, bucket: str, days_kept: int = 0
    ) -> Self:
        """Open the bucket, and create it if needed. With no `days_kept`, values never expire.

        With them it is a cache: when it is full, a `put` without a revision is skipped.
        """
        kv = cls(requester, bucket)
        kv._is_cache = bool(days_kept)
        config = {
            "name": kv._stream,
            "subjects": [f"{kv._prefix}>"],
            "max_msgs_per_subject": 1,
            "max_age": days_kept * 86_400 * NANOSECONDS,
            "allow_rollup_hdrs": True,
        }
        await ensure_stream(requester, config, replicas)
        return kv

    async def get(self, key: str) -> tuple[int, Json]:
        found = await fetch.get(self._requester, self._stream, last_by_subj=self._prefix + key)
        # An operator's `nats kv del` leaves an empty message.
        return (found[0], from_json(found[1] or "null")) if found else (0, None)

    async def put(self, key: str, value: Json, revision: int | None = None) -> int | None:
        body = to_json(value)
        if not self._requester.fits(body):
            return None
        headers = None if revision is None else {EXPECTED_HEADER: str(revision)}
        may_skip = self._is_cache and revision is None
        waiting = WAIT_FOR_SPACE.set(WAIT_FOR_SPACE.get() and not may_skip)
        try:
            reply = await self._requester.request(self._route + self._prefix + key, body, headers)
        finally:
            WAIT_FOR_SPACE.reset(waiting)
        if may_skip and error_code(reply) in OUT_OF_SPACE:
            if not self._has_warned:
                logger.warning("Results are not cached. %s", refusal(reply, self._stream))
            self._has_warned = True
            return None
        if error_code(reply) in WRONG_SEQUENCE:
            return None
        if "error" in reply:
            raise refusal(reply, f"the shared value {key}")
        return int(reply["seq"])
