"""Findings on real runs, against a plain comparison with the calls that each task expected."""

import gzip
import json

import pytest

from backtrail import Review
from backtrail.engine.importers.importer import import_files
from support.history import memory_engine

READS = ("get", "list", "search", "find", "think", "calculate", "transfer")
BLAMED = """
    SELECT s.run_id, s.tool, args
    FROM stored.signals s
    LEFT JOIN stored.calls USING (key, call_id) WHERE origin IN ('expected', 'twin')
"""


def faults(record):
    """Return the writes that a run should not have made, and the tools of those that it lacks."""
    made, turns = [], record["traj"]
    for at, turn in enumerate(turns):
        for call, result in zip(turn.get("tool_calls") or (), turns[at + 1 :], strict=False):
            if not result["content"].startswith("Error"):
                made.append((call["function"]["name"], json.loads(call["function"]["arguments"])))
    wanted = [(call["name"], call["kwargs"]) for call in record["info"]["task"]["actions"]]
    made, wanted = ([c for c in calls if not c[0].startswith(READS)] for calls in (made, wanted))
    return [c for c in made if c not in wanted] + [(c[0], None) for c in wanted if c not in made]


@pytest.mark.parametrize(
    ("name", "expected", "count"),
    [
        ("airline_gpt4o", "info.task.actions", 112),
        pytest.param("airline_gpt4o", None, 56, marks=pytest.mark.sweep),
        pytest.param("retail", "info.task.actions", 23, marks=pytest.mark.sweep),
    ],
)
async def test_the_right_call_or_missing_tool_is_blamed(
    tmp_path, shared_data, name, expected, count
):
    records = json.loads(
        gzip.decompress((shared_data / f"transcripts/taubench_{name}.json.gz").read_bytes())
    )
    by_id = {str(n): record | {"id": str(n)} for n, record in enumerate(records)}
    (path := tmp_path / "runs.json").write_text(json.dumps(list(by_id.values())))
    async with memory_engine(tmp_path / "home") as engine:
        await import_files(engine.log, path, success="reward", expected=expected)
        rows = await Review(engine).read(lambda view: view.db.execute(BLAMED).fetchall())

    blamed = {run: (tool, args and json.loads(args)) for run, tool, args in rows}
    solved = {record["task_id"] for record in records if record["reward"]}
    differing = {
        run: faults(record)
        for run, record in by_id.items()
        if not record["reward"] and faults(record) and (expected or record["task_id"] in solved)
    }
    right = sum(blamed.get(run) in found for run, found in differing.items())
    assert not any(by_id[run]["reward"] for run in blamed)
    assert right == len(differing) == count
