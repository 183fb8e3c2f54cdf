"""A client of the feed, as another program would be."""

import asyncio
import json

from backtrail.engine.nats import fetch
from backtrail.engine.runtime.cursors import stored_position
from support.names import FEED_STREAM


async def command(engine, name, body=None, headers=None, **fields):
    body = json.dumps(fields).encode() if body is None else body
    reply = await engine.log.requester.client.request(
        f"backtrail.commands.{name}", body, timeout=60, headers=headers
    )
    return json.loads(reply.data)


async def published(engine, subject=">"):
    """The CloudEvents in the stream, once the feed has caught up with the log."""
    requester, ends = engine.log.requester, await engine.log.ends()
    async with asyncio.timeout(60):
        while any(map(int.__lt__, await stored_position(engine.backend, "feed"), ends)):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    last = (await requester.api(f"STREAM.INFO.{FEED_STREAM}"))["state"]["last_seq"]
    batches = fetch.between(requester, FEED_STREAM, subject, 0, last)
    return [json.loads(data) async for batch in batches for _, data in batch]


def files_holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [str(path) for path in files if text.encode() in path.read_bytes()]
