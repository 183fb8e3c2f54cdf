"""A report says what was so in its period, and compares only what can be compared."""

import pytest

from backtrail import InvalidInput
from backtrail.projections.report import wording
from backtrail.projections.report.formats import render
from support.history import FRIDAY, HOUR, MONDAY, WEEK, Run, broken, healthy

BEFORE, NOW = MONDAY - WEEK, MONDAY


def runs(agent, at, completed, failed, recovered=0):
    def name(kind, n):
        return f"{agent}-{at}-{kind}{n}"

    return [
        *(healthy(name("c", n), agent=agent, at=at) for n in range(completed)),
        *(broken(name("f", n), agent=agent, at=at) for n in range(failed)),
        *(
            Run(name("r", n), at, agent).fail("lookup", "the disk is full").call("lookup").end()
            for n in range(recovered)
        ),
    ]


async def test_a_past_week_keeps_the_status_that_it_had(history):
    review = await history.add(broken("old", at=BEFORE - WEEK), broken("last", at=BEFORE))
    weeks = ("2026-W51", "2026-W52")
    earlier = [await review.report(week=week) for week in weeks]
    mode = earlier[0].modes[0].id
    for mark in (review.resolve, review.ignore):
        status = (await mark(mode)).status
        assert [await review.report(week=week) for week in weeks] == earlier
        past = await review.mode(mode, week=weeks[0])
        assert (past.status, past.marked_since) == ("new", status)
    await review.reopen(mode)
    history.now += WEEK
    assert (await review.reopen(mode)).status == "ongoing"
    assert (await review.mode(mode, week="2026-W53")).status == "resolved"


async def test_a_merge_lends_no_status_to_any_period(history):
    review = await history.add(broken("a"), broken("b"), broken("c", "card declined", "pay"))
    disk, card = (mode.id for mode in await review.modes())
    await review.resolve(card)
    await review.ignore(disk)
    history.now += WEEK
    await review.merge(disk, card)
    assert (await review.reopen(disk)).status == "new"
    assert (await review.split(disk, card)).status == "resolved"


@pytest.mark.parametrize(
    ("others", "before"),
    [
        ([("b", BEFORE, 0, 20)], 0.9),
        ([("b", BEFORE, 9, 1), ("b", NOW, 7, 3)], 0.9),
        ([("b", NOW, 20, 0)], None),
        ([("b", BEFORE, 4, 16), ("b", NOW, 0, 1)], None),
    ],
    ids=["one stopped", "both ran", "one is new", "both fell and the total rose"],
)
async def test_the_headline_compares_like_with_like(history, others, before):
    groups = [("a", BEFORE, 9, 1), ("a", NOW, 8, 2), *others]
    report = await history.report(*(run for group in groups for run in runs(*group)))
    assert report.previous_completion_rate == before
    assert ("90% the week before" in wording.summary(report)) == bool(before)
    assert before in (None, report.history[-2].runs.completion_rate)


@pytest.mark.parametrize(
    ("groups", "trend", "rates"),
    [
        ([("a", BEFORE, 45, 1, 4), ("a", NOW, 30, 10, 10)], "10% to 40%", [0.1, 0.4]),
        (
            [("a", BEFORE, 10, 1, 9), ("a", NOW, 10, 10)],
            "5% to 50% of runs failed by it",
            [0.05, 0.5],
        ),
        (
            [("a", BEFORE, 19, 1), ("a", NOW, 10, 10), ("b", BEFORE, 10, 10), ("b", NOW, 19, 1)],
            "5% to 50% of a's runs",
            [0.05, 0.5],
        ),
        (
            [("a", BEFORE - WEEK, 30, 0), ("a", BEFORE, 18, 2), ("a", NOW, 10, 10)],
            "10% to 50%",
            [0.1, 0.5],
        ),
    ],
)
async def test_a_trend_quotes_its_chart(history, groups, trend, rates):
    [mode] = (await history.report(*(run for group in groups for run in runs(*group)))).modes
    assert (mode.status, mode.trend, mode.rates[-2:]) == ("escalating", trend, rates)


async def test_a_fix_that_no_run_has_had_is_untested(history):
    [mode] = (await history.report(broken("first", version="1.4"))).modes
    await history.review.resolve(mode.id, version="1.5")
    report = await history.report(healthy("still old", version="1.4", at=FRIDAY + HOUR))
    for name in ("html", "markdown", "text", "digest"):
        text = " ".join(render(report, name).split())
        assert "the fix in version 1.5 is untested: no run since has had it" in text
        assert "has held" not in text


async def test_search_finds_a_mode_by_its_title(history):
    review = await history.add(broken("a", "order 17 is locked"), healthy("b"))
    [mode] = await review.modes()
    assert [run.id for run in await review.runs(search=f"lookup: {mode.title}")] == ["a"]
    await review.note(mode.id, title="Stale  leases")
    for text in ("stale LEASES", mode.id):
        assert [run.id for run in await review.runs(search=text)] == ["a"]


async def test_downloads_keep_long_notes(history):
    review = await history.add(broken("a"))
    notes = {field: f"{'word ' * 1990}{field}End" for field in ("cause", "fix", "owner", "title")}
    await review.note((await review.modes())[0].id, **notes)
    report = await review.report()
    for name in ("html", "markdown", "text", "csv", "json"):
        text = render(report, name)
        assert all(f"{field}End" in text for field in notes), name


@pytest.mark.parametrize("leaving", [0, 1, 2])
async def test_a_merge_takes_a_split_back_exactly(history, leaving):
    tools = ("book_flight", "change_flight", "add_bag")
    review = await history.add(*(broken(t, "gift card balance is not enough", t) for t in tools))
    [whole] = await review.modes()
    await review.note(whole.id, cause="stale balance", owner="ops")
    signatures = [each.id for each in (await review.resolve(whole.id)).signatures]
    before = await review.report()
    first = await review.split(whole.id, signatures[leaving])
    between = await review.report()
    second = await review.split(whole.id, signatures[leaving - 1])
    await review.merge(whole.id, second.id)
    assert await review.report() == between != before
    await review.merge(whole.id, first.id)
    assert await review.report() == before


async def test_a_split_does_not_leave_notes_with_only_the_failure_that_was_merged_in(history):
    review = await history.add(broken("a"), broken("b"), broken("c", "card declined", "pay"))
    disk, card = [await review.note(mode.id, cause=mode.title) for mode in await review.modes()]
    await review.merge(disk.id, card.id)
    with pytest.raises(InvalidInput, match=f"Undo the merge of “card declined” .{card.id}"):
        await review.split(disk.id, disk.signatures[0].id)
    assert (await review.split(disk.id, card.id)).cause == card.title
