"""Scores and feedback in a source, and which of them say whether the run did its job."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from backtrail.engine.importers.fields import BOOLEANS
from backtrail.events import Json

_JUDGEMENTS = {
    **dict.fromkeys(("pass", "passed", "correct", "success", "good", "positive"), True),
    **dict.fromkeys(("fail", "failed", "incorrect", "failure", "bad", "negative"), False),
    **dict.fromkeys(("thumbs_up", "👍"), True),
    **dict.fromkeys(("thumbs_down", "👎"), False),
}
_ANSWERS = {"yes": True, "no": False, **BOOLEANS}
_MORE_IS_BETTER = re.compile(
    r"\b(?:correct|success|succeed|pass(?:ed|es)?\b|accura|(?:re)?solved|reward|helpful|feedback"
    r"|thumbs? up|thumbs\b|exact match|match\b|relevan|faithful|grounded|safe|valid|ok\b|approved"
    r"|complet(?:ed|eness)|task completion|satisf|user score|outcome|guideline)"
)
_TURNS_IT_ROUND = re.compile(r"\b(?:not?|non|negative|down|errors?|fail\w*|needs|count|rating)\b")
_COMMENT_CHARS = 300


class Score(NamedTuple):
    """A grader's or a user's score for a run."""

    name: str
    value: Json
    comment: str = ""
    passed: bool | None = None
    """Set where the source's format defines what the value means."""

    def verdict(self) -> bool | None:
        """Return whether it means success, or None: a `toxicity` of 1 is no pass, nor is 0.7."""
        word = self.value.strip().lower() if isinstance(self.value, str) else ""
        if self.passed is not None:
            return self.passed
        if word in _JUDGEMENTS:
            return _JUDGEMENTS[word]
        name = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", self.name).lower()
        if not _MORE_IS_BETTER.search(name) or _TURNS_IT_ROUND.search(name):
            return None
        return bool(self.value) if self.value in (0, 1) else _ANSWERS.get(word)


def verdict_of(scores: Iterable[Score]) -> tuple[bool | None, str]:
    """Return whether all the scores that judge the run passed it, and the reason to show."""
    latest = {score.name: score for score in scores}.values()
    judging = [score for score in latest if score.verdict() is not None]
    failing = [score for score in judging if not score.verdict()]
    reasons = (
        f"{score.name} is {score.value}"
        + f": {score.comment[:_COMMENT_CHARS]}" * bool(score.comment)
        for score in failing or judging
    )
    return (not failing if judging else None), "; ".join(reasons)
