"""Passes a reply's text on as it streams in."""

import asyncio
from collections.abc import Callable


class LiveText:
    """Joins the pieces that arrive together, since each token event costs a message.

    Nothing waits for more text: what is held goes out as soon as the reader waits for the network.
    """

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._held: list[str] = []
        self._has_begun = False

    def add(self, text: str) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._on_text(text)
            return
        if not self._held:
            asyncio.get_running_loop().call_soon(self.flush)
        self._held.append(text)

    def flush(self) -> None:
        if held := self._held:
            self._held = []
            self._on_text("".join(held))
