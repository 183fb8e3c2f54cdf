"""Logs where a user's code broke. Events hold no traceback, since lines move between releases."""

import logging
import sysconfig
from functools import lru_cache
from traceback import walk_tb

from backtrail.events import Kind

logger = logging.getLogger("backtrail")

_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def log_if_bug(error: BaseException, kind: Kind) -> None:
    """Log where an internal error arose, once per place, and without its still unmasked text."""
    if kind != "internal":
        return
    places = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("backtrail.")
    ]
    if own := [place for place in places if not place[0].startswith(_LIBRARIES)] or places:
        _log(type(error).__name__, *own[-1])


@lru_cache(maxsize=1024)
def _log(exception: str, file: str, line: int, function: str) -> None:
    logger.warning("%s at %s:%d, in %s", exception, file, line, function)
