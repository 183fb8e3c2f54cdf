"""Events of the failure review."""

from typing import Literal, TypeAlias

from backtrail.events.base import Event


class ModeNoted(Event):
    type: Literal["mode.noted"] = "mode.noted"


ReviewEvent: TypeAlias = ModeNoted
