"""What a tool can know about the call that it serves."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

from backtrail.events import Exchange


@dataclass
class ToolContext:
    run_id: str = ""
    call_id: str = ""
    attempt: int = 1
    run_started_at: float = 0.0
    on_progress: Callable[[str, float | None], None] | None = field(default=None, repr=False)
    exchanges: list[Exchange] = field(default_factory=list, repr=False)

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, and for no other call."""
        call = f"{self.call_id} {self.run_started_at!r} {self.run_id}"
        return hashlib.sha256(call.encode()).hexdigest()[:32]

    def progress(self, text: str = "", fraction: float | None = None) -> None:
        """Tell whoever follows the run how far the tool is. It is not stored."""
        if self.on_progress:
            self.on_progress(text, fraction)
