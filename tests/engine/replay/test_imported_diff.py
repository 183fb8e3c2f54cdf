import json

from backtrail import Debugger, Review, import_files
from support.transcripts import asks, result, user

TOOLS = "get_order", "cancel_order", "bash"


async def test_an_imported_runs_reads_are_no_writes_and_its_cost_is_unknown(engine, tmp_path):
    messages = [user("Hi"), asks(*((t, t, "{}") for t in TOOLS)), *(result(t, "ok") for t in TOOLS)]
    runs = [{"id": "a", "messages": messages}, {"id": "b", "messages": messages, "cost": 0}]
    (path := tmp_path / "runs.json").write_text(json.dumps(runs))
    await import_files(engine.log, path)
    debugger = Debugger(engine)

    guessed = await debugger.diff("a", "b")
    assert (guessed.a.cost, guessed.b.cost) == (None, 0)
    assert [(w.tool, w.guessed) for w in guessed.a.writes] == [(t, True) for t in TOOLS[1:]]

    await Review(engine).configure(writes=["get_order"], agent="imported")
    declared = await debugger.diff("a", "b")
    assert [(w.tool, w.guessed) for w in declared.a.writes] == [("get_order", False)]
