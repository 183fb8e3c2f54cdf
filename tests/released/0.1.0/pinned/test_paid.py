"""Holds the agent to the behaviour of a recorded run."""

from pathlib import Path

from backtrail.testing import assert_same

HERE = Path(__file__).parent


def test_paid():
    assert_same(
        HERE / "paid.json",
        "../shop.py:agent",
        model=True,
    )
