"""`Evaluation`, which an eval returns."""

from backtrail.engine.evals import formats
from backtrail.engine.evals.results import EvalResult


class Evaluation(EvalResult):
    """The result of an eval, which can be printed or written to a file."""

    def __str__(self) -> str:
        return formats.as_text(self)

    def to_markdown(self) -> str:
        """Return it as a comment for a pull request."""
        return formats.as_markdown(self)

    def to_junit(self) -> str:
        """Return it as JUnit XML."""
        return formats.as_junit(self)
