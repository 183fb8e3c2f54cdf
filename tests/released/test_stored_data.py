"""What release 0.1.0 stored opens whole. Never regenerate its folder: add another."""

import json
import runpy
import tarfile
from pathlib import Path

import pytest

from backtrail import Debugger, Engine, Retention, Review, import_files
from backtrail.events.commit import encode_event
from support.agents import reasons, results

RELEASE = Path(__file__).with_name("0.1.0")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


@pytest.fixture(params=["home with an archive", "backup", "export"])
async def opened(request, home):
    if request.param.startswith("home"):
        with tarfile.open(RELEASE / "home.tar.gz") as packed:
            packed.extractall(home, filter="data")
    async with Engine(home=home) as engine:
        if request.param == "backup":
            await Retention(engine).restore(RELEASE / "backup")
        elif request.param == "export":
            await import_files(engine.log, RELEASE / "export.jsonl")
        yield engine


def stored_events(run_id):
    commits = map(json.loads, (RELEASE / "export.jsonl").read_bytes().splitlines())
    return [event for each in commits if each["name"] == run_id for event in each["events"]]


async def test_events_states_modes_notes_and_keys_are_the_same(opened):
    assert {run.id for run in await Review(opened).runs()} == EXPECTED["runs"].keys()
    for run_id, state in EXPECTED["runs"].items():
        events = [json.loads(encode_event(event)) for event in await opened.events(run_id)]
        assert [each for each in events if each.get("topic") != "restored"] == stored_events(run_id)
        assert json.loads(json.dumps((await opened.load(run_id)).to_json())) == state
    modes = await Review(opened).modes()
    assert sorted(mode.id for mode in modes) == EXPECTED["modes"]
    assert all("A cause." in repr(mode) for mode in modes)

    agent = runpy.run_path(RELEASE / "shop.py")["agent"]
    for run_id in EXPECTED["runs"]:
        assert not (await Debugger(opened).replay(run_id, agent)).divergences
    again = await opened.run(agent, [["pay", "1"], ["pay", "bug"]])
    assert (again.steps[0].observations[0].source, reasons(again)) == ("key", ["approval"])
    await opened.approve("waits", "c2-1")
    assert results(await opened.run(agent, id="waits")) == ["paid 4", "shipped"]
    [doubt] = (await opened.load("doubt")).waiting
    await opened.resolve("doubt", doubt.call_id, happened=True)
    assert (await opened.run(agent, id="doubt")).status == "completed"


def test_pinned_tests_give_the_same_verdicts():
    def run(name):
        runpy.run_path(RELEASE / "pinned" / f"test_{name}.py")[f"test_{name}"]()

    run("paid")
    for failing in ("undone", "raised"):
        with pytest.raises(AssertionError, match="still there"):
            run(failing)
