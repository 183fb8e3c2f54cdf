import asyncio

import pytest

from backtrail import check
from backtrail.errors import InvalidInput
from backtrail.events.review import Anchor, ModeNoted
from backtrail.projections.analytics.families import Family, Member
from backtrail.projections.report.lifecycle import has_fix
from backtrail.projections.report.wording import fix_result
from backtrail.projections.review.catalog import Catalog
from support.history import FRIDAY, HOUR, MONDAY, History, Run, broken, healthy, memory_engine


def family(*signatures):
    return Family(tuple(Member(s, "t", "k", s) for s in signatures), "t", "k", "title", "")


def test_when_new_data_joins_two_modes_both_ids_and_the_notes_still_resolve():
    low, high = "1" * 16, "9" * 16
    assert list(Catalog([family(low), family(high)], []).modes) == ["FM-11111111", "FM-99999999"]

    note = ModeNoted(at=1, mode=Anchor(signature=high), cause="DNS")
    joined = Catalog([family(low, high)], [note])
    assert joined.find("FM-11111111") is joined.find("fm-9999")
    assert [(m.id, m.notes.cause) for m in joined.modes.values()] == [("FM-99999999", "DNS")]


def test_modes_whose_short_ids_collide_get_long_ones():
    catalog = Catalog([family("a" * 16), family("a" * 15 + "b")], [])
    assert list(catalog.modes) == ["FM-" + "a" * 16, "FM-" + "a" * 15 + "b"]
    with pytest.raises(InvalidInput, match="several modes"):
        catalog.find("FM-aaaaaaaa")


async def test_a_mode_for_each_cause_in_any_ingest_order(tmp_path):
    causes = [
        "ApiError: request failed: connection refused by 10.0.0.{n}:{n}080",
        "ApiError: request failed: HTTP 429 for order A-{n}7 at 2026-12-28T09:0{n}:00Z",
        "ApiError: request failed: HTTP 401 for order A-{n}7 at 2026-12-28T09:0{n}:00Z",
    ]
    messages = [cause.format(n=n) for cause in causes for n in range(1, 5)]
    found = []
    for name, order in (("forward", messages), ("backward", messages[::-1])):
        async with memory_engine(tmp_path / name) as engine:
            history = History(engine)
            runs = [broken(text, text, at=MONDAY + n) for n, text in enumerate(order)]
            await history.report(*runs[:5])
            report = await history.report(*runs[5:])
            found.append([(mode.id, mode.title, mode.failed_runs) for mode in report.modes])
    assert found[0] == found[1]
    assert [count for _, _, count in found[0]] == [4, 4, 4]


async def test_only_a_new_failure_of_a_fixed_version_is_a_regression(history):
    [mode] = (await history.report(broken("first", version="1"))).modes
    await history.review.resolve(mode.id, version="2")
    later = FRIDAY + HOUR
    report = await history.report(
        broken("still on 1", version="1", at=later),
        broken("ingested late", version="2", at=MONDAY),
        Run("recovered", later, version="2")
        .fail("lookup", "the disk is full")
        .call("lookup")
        .end(),
        healthy("fine", version="2", at=later),
    )
    assert report.modes[0].status == "resolved"
    assert fix_result(report.fixes[0]) == "the fix in version 2 has held for 2 runs"

    report = await history.report(broken("back", version="10", at=later))
    assert (report.modes[0].trend, report.modes[0].flagged) == ("regressed in version 10", True)
    assert "did not hold" in fix_result(report.fixes[0])
    assert (await history.review.ignore(mode.id)).status == "ignored"


def test_versions_without_numbers_are_ordered_by_first_use():
    first_seen = {"f00d": 1, "cafe": 2, "beef": 3}
    assert [has_fix(v, "cafe", 9, first_seen) for v in first_seen] == [False, True, True]
    assert not has_fix("beef", "not yet deployed", 9, first_seen)


async def test_notes_merges_and_splits_survive_a_rebuild(history):
    review = await history.add(broken("a"), broken("b"), broken("c", "card declined", "pay"))
    disk, card = (mode.id for mode in await review.modes())
    noted = await asyncio.gather(
        review.note(disk, cause="no rotation"), review.note(card, cause="expired", owner="payments")
    )
    assert {mode.archive_id for mode in noted} == {"KB-2026-W53-01", "KB-2026-W53-02"}

    await review.merge(disk, card)
    await review.rebuild()
    merged = await review.mode(noted[1].archive_id)
    assert (merged.id, merged.failed_runs) == (disk, 3)
    assert (merged.cause, merged.owner) == ("no rotation", "payments")

    await review.split(disk, card)
    assert [(m.id, m.failed_runs, m.cause, m.owner) for m in await review.modes()] == [
        (disk, 2, "no rotation", ""),
        (card, 1, "expired", "payments"),
    ]


async def test_splitting_off_a_signature_leaves_the_id_and_notes_behind(history):
    tools = ("book_flight", "change_flight")
    review = await history.add(*(broken(t, "gift card balance is not enough", t) for t in tools))
    [whole] = await review.modes()
    signatures = [each.id for each in (await review.note(whole.id, owner="ops")).signatures]
    with pytest.raises(InvalidInput, match="and not all"):
        await review.split(whole.id, *signatures)

    part = await review.split(whole.id, min(signatures))
    rest = await review.mode(whole.id)
    assert (rest.id, rest.owner, rest.failed_runs) == (whole.id, "ops", 1)
    assert (part.owner, part.failed_runs) == ("", 1)
    assert {part.tool, rest.tool} == set(tools)


async def test_a_check_finds_a_false_promise_in_old_runs(history):
    @check
    def paid_if_promised(run):
        paid = any(action.tool == "refund" for step in run.steps for action in step.actions)
        return paid or "refund done" not in run.output or "promised a refund, and made none"

    @check
    def faulty(run):
        return run.output.nothing

    review = await history.add(
        Run("honest").call("refund", effect="write").end(output="refund done"),
        Run("liar").call("lookup").end(output="refund done"),
    )
    assert (await review.check([paid_if_promised], record=False)).changed == 1
    result = await review.check([paid_if_promised, faulty])
    assert (result.failed["paid_if_promised"], result.changed) == (["liar"], 1)
    assert "raised AttributeError" in result.broken["faulty"][0]
    assert (await review.check([paid_if_promised])).changed == 0

    [mode] = (await review.report()).modes
    assert (mode.kind, mode.failed_runs, mode.examples) == ("check_failed", 1, ["liar"])
