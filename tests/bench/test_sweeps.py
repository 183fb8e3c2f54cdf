"""The benchmarks' own logic. What they measure is not judged here."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.sweep
def test_a_feature_is_measured_through_each_interface():
    command = [sys.executable, "-m", "bench.features", " approve$", "--json"]
    rows = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())

    assert [(row["interface"], row["feature"]) for row in rows] == [
        (interface, "approve") for interface in ("python", "cli", "http", "nats")
    ]


def test_a_target_is_held_against_the_best_peer_with_the_same_model(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    import_module("bench.steps.tables").print_targets(
        {
            ("backtrail:run", "instant"): {"steps_per_s": 6000, "step_ms": 0.5},
            ("dbos:sqlite-sync", "instant"): {"steps_per_s": 500, "step_ms": 1.25},
            ("langgraph:postgres", "instant"): {"steps_per_s": 1000, "step_ms": 4},
            ("floor:1-append", "instant"): {"steps_per_s": 9000, "step_ms": 0.3},
            ("temporal:sqlite", "yielding"): {"steps_per_s": 2000, "step_ms": 1},
        }
    )

    assert capsys.readouterr().out.strip().splitlines()[2:] == [
        "| Steps a second | instant | langgraph:postgres | 6.00 | at least 8 | no |",
        "| Time a step | instant | dbos:sqlite-sync | 0.40 | at most 0.5 | yes |",
    ]
