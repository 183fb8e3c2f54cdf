"""What the judge would do, and what it did."""

from pydantic import BaseModel, computed_field

from backtrail.engine.judge.answer import Answer


class Plan(BaseModel):
    """The runs that the judge would read, and about what that would cost."""

    runs: list[str]
    already_judged: int
    """Runs that were chosen, but are skipped."""
    again: bool
    tokens: int
    cost: float | None
    """US dollars, or None if the model's price is unknown."""


class Judged(Answer):
    """An answer that was recorded."""

    run_id: str


class Judging(BaseModel):
    """What came of asking the judge, or of reading its replies."""

    judged: list[Judged] = []
    refused: dict[str, str] = {}
    """By run id, why no answer was recorded."""
    already_judged: int = 0
    not_asked: list[str] = []
    """Runs that were left when the judge stopped."""
    stopped: str = ""
    """Why it stopped early."""
    tokens: int = 0
    cost: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether every run now has an answer."""
        return not (self.refused or self.not_asked)
