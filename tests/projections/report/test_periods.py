from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from backtrail.errors import InvalidInput
from backtrail.projections.report.period import choose
from backtrail.projections.report.wording import summary
from support.history import DAY, FRIDAY, HOUR, MONDAY, healthy


async def test_weeks_begin_in_the_chosen_time_zone(history):
    review = await history.add(healthy("sunday night", at=MONDAY - 2 * HOUR))
    empty = await review.report()
    assert (empty.period.label, empty.period.in_progress) == ("2026-W53", True)
    assert "backtrail report --week 2026-W52" in summary(empty)

    await review.configure(timezone="Asia/Shanghai")
    await review.rebuild()
    assert (await review.report()).runs.total == 1
    assert (await review.report(week="last", timezone="UTC")).runs.total == 1
    assert (await review.report(since="2026-12-28T06:00", until="2026-12-29")).runs.total == 1
    assert (await review.report(until="2026-12-28T06:00")).runs.total == 0


def test_the_new_year_may_lie_in_the_old_years_last_week():
    assert choose({}, UTC, MONDAY + 6 * DAY, lambda: None).label == "2026-W53"


def test_a_week_with_a_clock_change_is_an_hour_short():
    week = choose({"week": "2026-W13"}, ZoneInfo("Europe/Berlin"), FRIDAY, lambda: None)
    assert week.end - week.start == 7 * DAY - HOUR


@pytest.mark.parametrize(("since", "until"), [("00:50", "01:10"), ("01:10", "01:50")])
def test_a_period_may_lie_in_the_hour_that_a_clock_repeats(since, until):
    scope = {"since": f"2026-10-25T{since}Z", "until": f"2026-10-25T{until}Z"}
    period = choose(scope, ZoneInfo("Europe/Berlin"), FRIDAY, lambda: None)
    asked = [datetime.fromisoformat(text).timestamp() for text in scope.values()]
    assert [period.start, period.end] == asked
    assert list(period.edges) == sorted(period.edges)


@pytest.mark.parametrize(
    ("scope", "reason"),
    [
        ({"week": "2025-W53"}, "2025 has weeks 1 to 52"),
        ({"week": "friday"}, "such as 2026-W53"),
        ({"week": "last", "all": True}, "Choose one"),
        ({"since": "yesterday"}, "`since` as a date"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "must be after"),
    ],
)
def test_a_bad_period_is_named(scope, reason):
    with pytest.raises(InvalidInput, match=reason):
        choose(scope, UTC, FRIDAY, lambda: None)


async def test_odd_filters_are_read_or_refused_in_plain_words(history):
    review = await history.add(healthy("a", agent="caf\udce9"))
    found = await review.runs(agent="caf\udce9", search="\udce9", since=date(2026, 12, 28))
    assert [run.id for run in found] == ["a"]
    with pytest.raises(InvalidInput, match="`limit` from 0"):
        await review.runs(limit=-1)
    with pytest.raises(InvalidInput, match="`offset` from 0"):
        await review.unexplained(offset=2**63)


@pytest.mark.parametrize(
    ("until", "label"),
    [
        ("2026-12-04", "2026-12-03"),
        ("2026-12-10", "2026-12-03 to 2026-12-09"),
        ("2026-12-10T12:00", "2026-12-03 until 2026-12-10 12:00"),
    ],
)
def test_a_range_is_named_by_the_days_that_it_holds(until, label):
    assert choose({"since": "2026-12-03", "until": until}, UTC, MONDAY, lambda: None).label == label
