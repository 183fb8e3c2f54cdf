"""The three answers that a `reconcile` function can give about a write in doubt."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Happened:
    """The write took effect, so it is not made again."""

    output: object = None
    """Becomes the call's result."""


@dataclass(frozen=True)
class NotFound:
    """No trace of the write was found. It may still arrive late, so a person decides."""


@dataclass(frozen=True)
class CannotHappen:
    """The outside system has voided this attempt for good, so another one is safe."""
