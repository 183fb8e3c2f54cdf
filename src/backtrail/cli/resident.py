"""What the commands that run until they are stopped share."""

import os
import signal
import sys
from collections.abc import Callable

from backtrail.cli.output import printable


def on_stop_signal(stop_gently: Callable[[], object]) -> None:
    """Call `stop_gently` on SIGINT or SIGTERM, and exit at once on a second signal.

    The event loop's own handlers are not used, since they would wait for a tool that blocks it.
    """
    stops = signal.SIGINT, signal.SIGTERM

    def first(*_: object) -> None:
        for stop in stops:
            signal.signal(stop, lambda number, _: os._exit(128 + number))
        stop_gently()

    for stop in stops:
        signal.signal(stop, first)


def log_to_stderr() -> None:
    """Send logging to standard error, unless the app has set up its own."""
    import logging

    class Printable(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return printable(super().format(record))

    if not logging.getLogger().handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(Printable("%(asctime)s %(levelname)s %(message)s"))
        logging.getLogger().addHandler(handler)
        logging.getLogger("backtrail").setLevel(logging.INFO)
