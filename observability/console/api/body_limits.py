"""Reads a request's body, within the limits on size and nesting."""

import zlib
from codecs import BOM_UTF8
from contextlib import suppress

from pydantic_core import from_json
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request

from backtrail.events.values import storable

MAX_BODY = 4 * 2**20
MAX_TRACES_BODY = 32 * 2**20


async def read_body(request: Request) -> bytes:
    """Return the whole body, decompressed. No more than the limit is ever held."""
    is_otlp = request.scope["path"].startswith("/v1/")
    limit = MAX_TRACES_BODY if is_otlp else MAX_BODY
    too_large = HTTPException(413, f"The body is over the limit of {limit >> 20} MiB. Send less.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        if len(received) > limit:
            raise too_large
    body = _inflated(bytes(received), request.headers.get("content-encoding", "identity"), limit)
    if len(body) > limit:
        raise too_large
    if (body := body.removeprefix(BOM_UTF8)) and not is_otlp:
        # Nothing else is taken, and `curl -d` calls whatever it sends a form.
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        try:
            storable(from_json(body, allow_inf_nan=False))
        except ValueError as error:
            raise HTTPException(400, f"The body is refused as JSON: {error}.") from None
    return body


def _inflated(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding.lower() == "identity":
        return body
    if encoding.lower() not in ("gzip", "deflate"):
        raise HTTPException(415, f"Expected gzip, deflate or no compression; found {encoding!r}.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    with suppress(zlib.error):
        inflated = inflater.decompress(body, limit + 1)
        if len(inflated) > limit or (inflater.eof and not inflater.unused_data):
            return inflated
    raise HTTPException(400, f"The body is not one whole {encoding} stream.")
