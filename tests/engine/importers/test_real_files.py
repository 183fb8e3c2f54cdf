import json

import pytest

from backtrail.engine.importers import import_files

OPTIONS = {
    "transcripts/taubench_*.gz": {"success": "reward"},
    "transcripts/claude_code_github.jsonl.gz": {},
    "transcripts/pydantic_ai_anthropic.jsonl": {},
    "transcripts/pydantic_ai_openai.jsonl": {"error_pattern": r"Fix the errors and try again\.$"},
    "transcripts/mint/*": {"success": "state.success"},
    "traces/*.jsonl*": {},
    "traces/*/*.json": {},
}


@pytest.mark.parametrize("pattern", OPTIONS)
async def test_counts_match_the_published_ones(importer, shared_data, pattern):
    truth = json.loads((shared_data / "truth.json").read_text())
    paths = list(shared_data.glob(pattern))
    assert paths
    for path in paths:
        fresh, expected = importer.another(), truth[path.relative_to(shared_data).as_posix()]
        summary = await import_files(fresh.log, path, **OPTIONS[pattern])
        runs = (await fresh.runs()).values()
        steps = [step for run in runs for step in run.steps]
        assert (summary.problems, len(runs)) == ([], expected["runs"])
        assert sum(len(step.actions) for step in steps) == expected["tool_calls"]
        errors = sum(bool(seen.error) for step in steps for seen in step.observations)
        assert errors == expected["tool_errors"]
        failed = expected.get("runs_reward_below_1") or expected.get("runs_failed")
        assert failed in (None, summary.failed)
