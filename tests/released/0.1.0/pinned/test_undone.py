"""Fails while the fault of a recorded run is there (FM-2d543ae5)."""

from pathlib import Path

from backtrail.testing import assert_fixed

HERE = Path(__file__).parent


def test_undone():
    assert_fixed(
        HERE / "undone.json",
        "../shop.py:agent",
    )
