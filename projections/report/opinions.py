"""What the judge has said, and how often people said the same."""

from backtrail.projections.analytics.database import Database, rows
from backtrail.projections.report.model import JudgeReport

_OPINIONS = """
    SELECT count(*) AS runs, count(*) FILTER (judge_passed IS NULL) AS could_not_tell,
        count(*) FILTER (outcome = 'unknown' AND judge_passed) AS graded_passed,
        count(*) FILTER (outcome = 'unknown' AND NOT judge_passed) AS graded_failed,
        count(judge_step = person_step) AS steps_compared,
        count(*) FILTER (judge_step = person_step) AS steps_agreed,
        count(judge_passed = graded_later) AS grades_compared,
        count(*) FILTER (judge_passed = graded_later) AS grades_agreed
    FROM runs WHERE was_judged AND started_at >= $start AND started_at < $end
"""


def judge_report(db: Database, span: dict[str, float]) -> JudgeReport | None:
    """Return the judge's figures, or None if it has read no run of the period."""
    [found] = rows(db, _OPINIONS, **span)
    return JudgeReport(**found) if found["runs"] else None
