"""Where the demo's shop is.

Its port differs each time, but a replay must send the very requests that were recorded. So the shop
has one made-up name, and it is reached as that name's HTTP proxy.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError

_URL = "http://shop.test"
_OPEN_AT = "BACKTRAIL_DEMO_SHOP"


def shop_url(ctx: ToolContext) -> str:
    """Return the shop's address. In an agent of your own, this is a constant."""
    if ctx.transport is None and _OPEN_AT not in os.environ:
        raise ToolError(
            "The demo's shop is not running. Put `backtrail demo shop --` before your command.",
            happened=False,
        )
    return _URL


@contextmanager
def routed_to(port: int) -> Iterator[None]:
    """Send the shop's requests to this port, from this process and those that it starts."""
    address = f"http://127.0.0.1:{port}"
    settings = {_OPEN_AT: address, "http_proxy": address, "no_proxy": "127.0.0.1,localhost"}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
