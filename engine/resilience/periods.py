"""Periods on the wall clock, which processes share and which may be set back."""

_SKEW_SECONDS = 1.0  # another machine's clock may be a little ahead


def is_within(since: float, until: float, now: float) -> bool:
    """Whether the period still lasts. One that seems not to have begun is over.

    The clock has then stepped back, and the period would otherwise last for as long as the step.
    """
    return since - _SKEW_SECONDS <= now < until
