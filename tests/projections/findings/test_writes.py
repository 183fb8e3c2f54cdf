"""The comparison of writes, called directly."""

import random
from collections import Counter

import pytest

from backtrail.projections.findings.explaining import explain
from backtrail.projections.findings.writes import Write, compare_writes, harmless_variations, lesson


def pay(order=1, **args):
    return Write("pay", {"order": order, **args})


def learned(*successes):
    return harmless_variations(Counter(lesson(made, wanted) for made, wanted in successes))


MAIL, PROSE = Write("mail", {"to": "ann"}), "the customer has asked for her money back"


@pytest.mark.parametrize(
    ("made", "wanted", "title"),
    [
        ([pay(), MAIL], [MAIL, pay()], None),
        ([pay(amount=5.0, note=None)], [pay(amount=5)], None),
        ([pay(2), pay(1)], [Write("pay"), pay(2)], None),
        ([pay()._replace(defaults={"a": 1, "b": 2})], [pay(a=1)], None),
        ([pay(), pay()], [pay()], "pay should not have been called"),
        ([MAIL], [], "mail should not have been called"),
        ([], [pay(), MAIL], "pay was never called"),
        ([pay(1, n=1), pay(2, n=9)], [pay(2, n=2), pay(1, n=1)], "pay: wrong `n`"),
        ([pay(items=[{"id": 1}])], [pay(items=[{"id": 2}], n=1)], "pay: wrong `items`, `n`"),
        ([pay(why=PROSE)], [pay(why=f"{PROSE} now"), MAIL], "mail was never called"),
        ([pay(ids=[1, 2]), MAIL], [pay(ids=[2, 1])], "mail should not have been called"),
        ([Write("pay", "not json")], [pay()], "pay: wrong `arguments`, `order`"),
    ],
)
def test_the_first_real_difference_is_named(made, wanted, title):
    found = explain(made, wanted, {})
    assert (found and found.title(tried=False)) == title


def test_what_successful_runs_usually_vary_in_is_ignored_but_not_one_lucky_run():
    successes = [([pay(n, ref=f"x{n}"), MAIL], [pay(n, ref="y")]) for n in range(6)]
    successes += [([], [pay()]), ([pay(ids=[1, 2])], [pay(ids=[2, 1])])]
    harmless = learned(*successes)

    assert not compare_writes([pay(ref="a", ids=[3, 4]), MAIL], [pay(ids=[4, 3], ref="")], harmless)
    [wrong] = compare_writes([pay(ref="a", ids=[3, 5])], [pay(ref="b", ids=[4, 3])], harmless)
    assert wrong.arguments == ["ids"]
    assert [each.made for each in compare_writes([], [pay()], harmless)] == [None]


def test_the_closest_twin_is_used_and_what_any_twin_did_is_no_fault():
    twins = {"far": [MAIL, pay(7)], "near": [pay(1), pay(2)]}
    assert explain([pay(1)], None, twins).twin == "near"
    assert explain([pay(7), MAIL], None, twins) is None
    assert explain([], None, {"a": [MAIL], "b": [pay()]}).title(False) == "mail was never called"
    assert explain([MAIL], [pay(7)], twins).title(False) == "pay was never called"


def test_one_changed_write_is_found_among_many_in_any_order():
    rng = random.Random(1)
    wanted = [pay(n, ref="a") for n in range(2000)]
    made = [pay(n or -1, ref=rng.random()) for n in rng.sample(range(2000), 2000)]
    [found] = compare_writes(made, wanted, learned(([pay(ref=1)], [pay(ref=2)])))
    assert (found.made.args["order"], found.wanted.args["order"]) == (-1, 0)
