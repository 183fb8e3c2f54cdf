"""Where the review's events are kept."""

from backtrail.events.commit import Journal

REVIEW_JOURNAL = Journal("review", "review")
