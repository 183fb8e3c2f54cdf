"""Says where a user's code broke. The log keeps no traceback, since lines move between releases."""

import logging
import sysconfig
from functools import cache, lru_cache
from traceback import walk_tb

from backtrail.events import Kind

logger = logging.getLogger("backtrail")


def log_if_bug(error: BaseException, kind: Kind) -> None:
    """Once for each place, and without the exception's text, which is not masked yet."""
    if kind != "internal":
        return
    places = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("backtrail.")
    ]
    if own := [place for place in places if not place[0].startswith(_libraries())] or places:
        _log(type(error).__name__, *own[-1])


@cache
def _libraries() -> tuple[str, ...]:
    return tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


@lru_cache(maxsize=1024)
def _log(exception: str, file: str, line: int, function: str) -> None:
    logger.warning("%s at %s:%d, in %s", exception, file, line, function)
