"""The "Act today" list: what waits for a person now."""

import shlex
from typing import NamedTuple

from backtrail.projections.analytics.database import Database, Row, rows
from backtrail.projections.report.model import Task, TaskItem
from backtrail.projections.report.period import FOREVER, Period

_HOUR, _DAY = 3600, 86_400
_SHOWN = 5


class _Topic(NamedTuple):
    one: str
    many: str
    age: float | None
    """How long it may wait unlisted. None: it is listed in the period in which it happened."""
    command: str = "show {run}"

    def span(self, period: Period, now: float) -> tuple[float, float]:
        """Return the times between which its items are listed."""
        if self.age is None:
            return period.start, period.end
        return 0.0, now - self.age if self.age else FOREVER  # a worker's clock may be ahead


_TOPICS = {
    "contradicted": _Topic(
        "write was settled wrongly, as a late result shows",
        "writes were settled wrongly, as late results show",
        None,
    ),
    "in_doubt": _Topic(
        "write is in doubt",
        "writes are in doubt",
        0,
        "resolve {run} {call} # add --happened or --did-not-happen",
    ),
    "abandoned": _Topic(
        "write was still in doubt when its call was closed",
        "writes were still in doubt when their calls were closed",
        None,
    ),
    "unanswered": _Topic(
        "write began over an hour ago and has no result",
        "writes began over an hour ago and have no result",
        _HOUR,
    ),
    "approval": _Topic(
        "approval is over a day old", "approvals are over a day old", _DAY, "approve {run} {call}"
    ),
    "input": _Topic(
        "question is over a day old",
        "questions are over a day old",
        _DAY,
        "send {run} ANSWER --call {call}",
    ),
    "alert": _Topic("alert was raised", "alerts were raised", None),
}


_WAITING = f"""
    SELECT topic, run_id, call_id, tool, time, detail, args,
        count(*) OVER (PARTITION BY topic) AS count
    FROM attention JOIN (
        SELECT unnest($topics) AS topic, unnest($starts) AS since, unnest($ends) AS until
    ) USING (topic)
    WHERE time >= since AND time < until
    QUALIFY row_number() OVER (PARTITION BY topic ORDER BY time, run_id, call_id, detail)
        <= {_SHOWN}
    ORDER BY time, run_id, call_id, detail
"""


def tasks(db: Database, period: Period, now: float) -> list[Task]:
    """Return what waits for a person, by topic, the most urgent topic first."""
    starts, ends = zip(*(topic.span(period, now) for topic in _TOPICS.values()), strict=True)
    waiting = rows(db, _WAITING, topics=list(_TOPICS), starts=starts, ends=ends)
    found = []
    for name, topic in _TOPICS.items():
        if items := [row for row in waiting if row["topic"] == name]:
            count = items[0]["count"]
            found.append(
                Task(
                    topic=name,
                    text=f"{count:,} {topic.one if count == 1 else topic.many}",
                    count=count,
                    items=[_item(item, topic, period) for item in items],
                )
            )
    return found


def _item(row: Row, topic: _Topic, period: Period) -> TaskItem:
    run, call = shlex.quote(row["run_id"]), shlex.quote(row["call_id"] or "")
    command = topic.command.format(run=run, call=call)
    if row["run_id"].startswith("-"):  # it would be read as an option
        command = f"show -- {run}"
    return TaskItem(since=period.moment(row["time"]), command=f"backtrail {command}", **row)
