"""Ctrl-C reaches a command between the loop's callbacks, unless it is pressed a third time."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, signal, sys
from backtrail.cli.interrupts import interrupting_between_callbacks

async def main():
    with interrupting_between_callbacks():
        for _ in range(int(sys.argv[1])):
            signal.raise_signal(signal.SIGINT)
            print("went on")
        await asyncio.Future()

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
try:
    asyncio.run(main())
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize(("presses", "survived"), [(1, 1), (2, 2), (3, 2)])
def test_only_a_third_interrupt_cuts_a_callback_short(presses, survived):
    argv = [sys.executable, "-c", PROGRAM, str(presses)]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["went on"] * survived + ["interrupted"]
