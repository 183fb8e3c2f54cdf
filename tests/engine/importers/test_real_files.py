"""Public transcripts and traces where they are at hand, and small ones of ours in their shapes."""

import json
from pathlib import Path

import pytest

from backtrail.engine.importers import import_files

OPTIONS = {
    "transcripts/taubench_*.json*": {"success": "reward"},
    "transcripts/claude_code_github.jsonl*": {},
    "transcripts/pydantic_ai_anthropic.jsonl": {},
    "transcripts/pydantic_ai_openai.jsonl": {"error_pattern": r"Fix the errors and try again\.$"},
    "transcripts/mint/*": {"success": "state.success"},
    "traces/*.jsonl*": {},
    "traces/*/*.json": {},
}


@pytest.fixture(params=["ours", "public"])
def data(request):
    is_ours = request.param == "ours"
    return Path(__file__).parent / "samples" if is_ours else request.getfixturevalue("shared_data")


@pytest.mark.parametrize("pattern", OPTIONS)
async def test_counts_match_the_known_ones(importer, data, pattern):
    truth = json.loads((data / "truth.json").read_text())
    paths = [path for path in data.glob(pattern) if "labels" not in path.name]
    assert paths
    for path in paths:
        fresh, expected = importer.another(), truth[path.relative_to(data).as_posix()]
        summary = await import_files(fresh.log, path, **OPTIONS[pattern])
        runs = (await fresh.runs()).values()
        steps = [step for run in runs for step in run.steps]
        assert (summary.problems, len(runs)) == ([], expected["runs"])
        assert sum(len(step.actions) for step in steps) == expected["tool_calls"]
        errors = sum(bool(seen.error) for step in steps for seen in step.observations)
        assert errors == expected["tool_errors"]
        failed = expected.get("runs_reward_below_1") or expected.get("runs_failed")
        assert failed in (None, summary.failed)
