"""Generated weeks whose truth is known."""

import json
import random
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.events import Exchange
from backtrail.projections.report import evidence
from backtrail.projections.report.lifecycle import Series, escalation
from backtrail.projections.report.stats import chance_of_excess
from support.history import DAY, MONDAY, WEEK, Run, broken, error, healthy

USUAL = {
    "the disk is full": 0.05,
    "card declined": 0.03,
    "too many requests": 0.02,
    "locked": 0.004,
}


def week_of_runs(rng, weeks_ago, size, planted=lambda **_: None, versions="1"):
    for n in range(size):
        at = MONDAY - weeks_ago * WEEK + rng.random() * 4 * DAY
        facts = {
            "version": rng.choice(versions),
            "model": rng.choice(["large", "large", "small"]),
            "region": rng.choice(["eu", "us", "us", "cn", "br"]),
        }
        run = Run(f"w{weeks_ago}-{n}", at, version=facts["version"], model=facts["model"])
        run.call("get_user", {"id": n}, {"name": "x", "phone": rng.choice([None, "555"])})
        args = {"region": facts["region"], "amount": rng.randrange(300)}
        usual = rng.choices([*USUAL, None], [*USUAL.values(), 1 - sum(USUAL.values())])[0]
        if message := planted(**facts) or usual:
            yield run.fail("pay", message, args=args).give_up()
        else:
            yield run.call("pay", args).end()


async def test_planted_changes_are_found_with_their_causes(history):
    rng = random.Random(3)

    def planted(version, model, region):
        if region == "br" and rng.random() < 0.4:
            return "currency is unsupported"
        if model == "small" and rng.random() < 0.33:
            return "the disk is full"
        return "certificate has expired" if version == "3" and rng.random() < 0.2 else None

    def before_the_fix(**_):
        return "certificate has expired" if rng.random() < 0.05 else None

    review = await history.add(*week_of_runs(rng, 3, 300, before_the_fix))
    [fixed] = [mode for mode in await review.modes() if "certificate" in mode.title]
    history.now -= 3 * WEEK
    await review.resolve(fixed.id, version="2")
    history.now += 3 * WEEK
    report = await history.report(
        *week_of_runs(rng, 2, 300, versions="2"),
        *week_of_runs(rng, 1, 300, versions="2"),
        *week_of_runs(rng, 0, 400, planted, versions="23"),
    )

    def causes(mode):
        return [evidence.text for evidence in mode.evidence if evidence.facet != "onset"]

    assert {m.title: (m.status, causes(m)[0]) for m in report.modes if m.flagged} == {
        "currency is unsupported": ("new", 'pay was called with region = "br"'),
        "the disk is full": ("escalating", "model small"),
        "certificate has expired": ("regressed", "agent version 3"),
    }
    assert not any(mode.evidence for mode in report.modes if not mode.flagged)


async def test_evidence_that_is_kept_up_equals_that_of_a_first_visit(history, monkeypatch):
    rng = random.Random(5)

    def planted(region, **_):
        return "currency is unsupported" if region == "br" and rng.random() < 0.5 else None

    runs = list(week_of_runs(rng, 0, 450, planted))
    for start in range(0, 450, 150):
        kept_up = await (await history.add(*runs[start : start + 150])).report()
    monkeypatch.setattr(evidence, "_memory", evidence._Memory)
    assert 'region = "br"' in kept_up.modes[0].evidence[0].text
    assert kept_up == await history.review.report()


async def test_weeks_without_change_flag_nothing(history):
    rng, weeks = random.Random(5), range(22, -1, -1)
    for ago in weeks:
        await history.add(*week_of_runs(rng, ago, rng.choice([60, 150, 300])))
    flagged = 0
    for ago in weeks[2:]:
        modes = await history.review.modes(week=f"2026-W{53 - ago}")
        assert modes
        flagged += any(mode.flagged for mode in modes)
    assert flagged / len(weeks[2:]) < 0.05


def test_escalations_are_rare_by_chance_and_catch_a_tripling():
    rng, size = random.Random(1), 300

    def escalates(*rates):
        hits = [sum(rng.random() < rate for _ in range(size)) for rate in rates]
        return escalation(Series(hits, [size] * len(rates)), tests=5) is not None

    quiet = [
        any(escalates(*[rate] * 5) for rate in (0.02, 0.03, 0.05, 0.1, 0.2)) for _ in range(200)
    ]
    assert sum(quiet) < 0.05 * 200
    assert sum(escalates(0.05, 0.05, 0.05, 0.05, 0.15) for _ in range(100)) >= 95


def test_more_traffic_or_an_old_rise_is_no_escalation():
    assert not escalation(Series([10, 10, 100], [100, 100, 1000]), tests=1)
    assert not escalation(Series([0, 0, 0, 30, 33], [300] * 5), tests=1)


@given(st.integers(1, 40), st.integers(1, 40), st.data())
def test_the_exact_test_matches_its_definition(size, other_size, data):
    hits, other = data.draw(st.integers(1, size)), data.draw(st.integers(0, other_size))
    ways = sum(
        comb(size, k) * comb(other_size, hits + other - k) for k in range(hits, hits + other + 1)
    )
    expected = (
        ways / comb(size + other_size, hits + other) if hits / size > other / other_size else 1
    )
    assert chance_of_excess(hits, size, other, other_size) == pytest.approx(expected)


async def test_the_evidence_points_to_the_step_that_returned_the_null(history):
    def run(n, email):
        run = Run(f"r{n}").call("get_order", {"id": n}, {"total": 5})
        run.call("get_customer", {"id": n}, {"name": "Ada", "email": email})
        if email:
            return run.call("send_email", {"to": email}).end()
        return run.fail("send_email", "no recipient", args={"to": email}).give_up()

    report = await history.report(
        *(run(n, f"{n}@example.com" if n % 5 else None) for n in range(25))
    )
    first = report.modes[0].evidence[0]
    assert (first.text, first.step) == ("step 2: get_customer returned null for email", 2)
    assert (first.runs, first.of_runs, first.healthy, first.of_healthy) == (5, 5, 0, 20)


async def test_the_evidence_shows_when_and_how_a_reply_changed(history):
    def run(n):
        body = {"id": n, "total" if n >= 30 else "amount": 5}
        reply = Exchange(method="GET", url="/", status=200, response_body=json.dumps(body))
        run = Run(f"r{n}", MONDAY + n * 3600).ask("lookup")
        if n < 30:
            return run.observe(output=5, exchanges=[reply]).end()
        return run.observe(error=error("KeyError: 'amount'"), exchanges=[reply]).give_up()

    report = await history.report(*map(run, range(40)))
    assert [evidence.text for evidence in report.modes[0].evidence] == [
        "since Tue 29 Dec 06:00",
        "the reply of lookup lacks amount",
        "the reply of lookup has total",
    ]


async def test_a_version_is_not_blamed_alone_when_it_replaced_the_last_at_once(history):
    def run(n):
        make = broken if n >= 60 and n % 2 else healthy
        return make(f"r{n}", at=MONDAY + n, version="2" if n >= 60 else "1")

    report = await history.report(*map(run, range(100)))
    assert report.modes[0].evidence[1].text == "agent version 2, or something else from that time"


@pytest.mark.parametrize(
    ("sick", "blamed"),
    [(range(100, 200), True), (range(140, 200), False), (range(85, 200), False)],
    ids=["from the deploy on", "from a while after it", "from before it"],
)
async def test_a_deploy_is_blamed_only_for_a_rise_that_came_with_it(history, sick, blamed):
    def run(n):
        make = broken if n in sick and n % 3 == 0 else healthy
        return make(f"r{n}", at=MONDAY + n, version="2" if n >= 100 else "1")

    [mode] = (await history.report(*map(run, range(200)))).modes
    assert any(evidence.facet == "version" for evidence in mode.evidence) == blamed


async def test_a_mode_that_grows_during_a_rollout_is_not_blamed_on_it(history):
    def run(n):
        make = broken if n >= 150 and n % 3 == 0 else healthy
        return make(f"r{n}", at=MONDAY + n, version="2" if n >= 120 and n % 4 else "1")

    [mode] = (await history.report(*map(run, range(250)))).modes
    assert [evidence.facet for evidence in mode.evidence] == ["onset"]
