"""The three answers that a `reconcile` function can give about a write in doubt."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Happened:
    output: object = None
    """Becomes the call's result."""


@dataclass(frozen=True)
class NotFound:
    """No trace of it. A frozen worker or a slow server may still make it, so a person decides."""


@dataclass(frozen=True)
class CannotHappen:
    """The outside system has voided this attempt for good, so another one is safe."""
