"""Short versions of the benchmarks, which exit with 1 when their promise is broken."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"

pytestmark = pytest.mark.usefixtures("home")


def bench(folder, script, *arguments):
    result = subprocess.run(
        [sys.executable, BENCH / script, *arguments],
        env=os.environ | {"TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.mark.sweep
def test_policies_complete_the_tickets_that_faults_would_fail(tmp_path):
    result = bench(tmp_path, "faults.py", "--every", "18")
    off, on = result["policies off"], result["policies on"]
    assert off["completed"] < on["completed"] == result["can be completed"]


@pytest.mark.sweep
def test_three_workers_share_one_breaker(tmp_path):
    # At this rate, a worker with many slots could take every run.
    options = "--rate=200", "--seconds=3", "--cooldown=0.5", "--concurrency=1"
    result = bench(tmp_path, "breaker.py", *options)
    assert result["workers that saw it open"] == 3
    assert result["attempts refused"] > result["probes"] > 0
