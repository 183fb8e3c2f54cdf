"""What a recall gives back."""

from backtrail.events.base import Record


class Tally(Record):
    """How many decisions there were, and how many went well."""

    count: int = 0
    succeeded: int = 0
    failed: int = 0
    success_rate: float | None = None
    """Among those with a known outcome."""

    @classmethod
    def of(cls, count: int, succeeded: int, failed: int) -> "Tally":
        rate = round(succeeded / (succeeded + failed), 3) if succeeded + failed else None
        return cls(count=count, succeeded=succeeded, failed=failed, success_rate=rate)


class PastDecision(Record):
    """A recalled decision, with its similarity to the situation at hand."""

    trigger: str
    action: str
    args: str
    reason: str
    result: str
    succeeded: bool | None
    run_id: str
    run_outcome: str
    date: str
    similarity: float


class KnownFix(Record):
    """The cause and fix of a resolved failure mode."""

    mode: str
    problem: str
    cause: str
    fix: str
    similarity: float = 0.0


class Recollection(Record):
    """The past decisions and known fixes that are similar to a situation."""

    similar: Tally
    """All similar decisions, not only those listed."""
    by_action: dict[str, Tally]
    decisions: list[PastDecision]
    knowledge: list[KnownFix]
