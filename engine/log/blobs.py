"""Commits too large for one message, kept in the object store."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from typing import TypeVar

from nats.errors import Error as NatsError
from nats.js.api import ObjectMeta, ObjectMetaOptions
from nats.js.errors import APIError, DigestMismatchError, NotFoundError
from nats.js.object_store import ObjectStore

from backtrail.engine.log.link import Link, refusal
from backtrail.engine.log.streams import BLOB_BUCKET, BLOB_STREAM
from backtrail.errors import DamagedLog

T = TypeVar("T")

_TRANSFER_SECONDS = 120


class Blobs:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._store = ObjectStore(BLOB_BUCKET, BLOB_STREAM, link.client.jetstream())

    async def put(self, name: str, data: bytes) -> None:
        options = ObjectMetaOptions(max_chunk_size=self._link.client.max_payload // 2)
        await self._persist(lambda: self._store.put(name, data, ObjectMeta(options=options)))

    async def get(self, name: str) -> bytes:
        async def download() -> bytes:
            buffer = io.BytesIO()  # without one, nats-py joins the chunks in quadratic time
            await self._store.get(name, writeinto=buffer)
            return buffer.getvalue()

        try:
            return await self._persist(download)
        except (NotFoundError, DigestMismatchError):
            raise DamagedLog(
                f"The log names the object {name}, which is missing or damaged. "
                f"Restore the stream {BLOB_STREAM} from a backup."
            ) from None

    async def _persist(self, transfer: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                async with asyncio.timeout(_TRANSFER_SECONDS):
                    return await transfer()
            except (NotFoundError, DigestMismatchError):
                raise
            except (NatsError, TimeoutError) as error:
                if isinstance(error, APIError) and error.err_code:
                    found = {"err_code": error.err_code, "description": error.description}
                    raise refusal({"error": found}, "a large value") from None
            await asyncio.sleep(0.1)
            await self._link.api(f"STREAM.INFO.{BLOB_STREAM}")  # returns once the server is back
