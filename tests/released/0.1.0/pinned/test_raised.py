"""Fails while the fault of a recorded run is there (FM-0a93eeb6)."""

from pathlib import Path

from backtrail.testing import assert_fixed

HERE = Path(__file__).parent


def test_raised():
    assert_fixed(
        HERE / "raised.json",
        "../shop.py:agent",
        tools=["pay"],
    )
