import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import SkipTest
from uuid import uuid4

import pytest

from backtrail import Review, register_secret
from backtrail.engine.agents.loader import load_agent
from backtrail.errors import InvalidInput
from backtrail.testing import ScriptedModel, assert_fixed, assert_same
from support.order_desk import desk


@pytest.fixture
def app(tmp_path, api, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = tmp_path / f"desk_{uuid4().hex}.py"
    file.write_text(f"from support.order_desk import desk\nagent = desk({api.url!r})\n")
    return f"{file}:agent"


async def test_a_failed_runs_test_is_red_until_the_fix(memory, debugger, api, app, tmp_path):
    api.order = {"total": 40}
    run = await memory.run(load_agent(app), "go", id='a/b """ \\ 票\n')

    pinned = await debugger.pin(run, app, tmp_path / "my tests")

    [mode] = await Review(memory).modes()
    assert (pinned.mode, mode.test, pinned.passes) == (mode.id, str(pinned.test_file), False)
    assert '{\\"total\\": 40}' in pinned.fixture.read_text("utf-8")

    def pytest_says():
        env = {"PYTHONPATH": str(Path(__file__).parents[2]), "PATH": ""}
        command = [sys.executable, "-B", "-m", "pytest", "-q", pinned.test_file]
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    api.requests.clear()
    assert "the fault is still there" in pytest_says()
    source = tmp_path / app.rpartition(":")[0]
    source.write_text(source.read_text().replace("')", "', field='total')"))
    assert "1 passed" in pytest_says()
    assert (api.requests, (tmp_path / ".backtrail").exists()) == ([], False)


async def test_a_good_run_holds_its_reads_and_its_model(memory, debugger, api, app, tmp_path):
    first = await memory.run(load_agent(app), "go")
    run = await memory.run(load_agent(app), "again", continues=first)

    pinned = await debugger.pin(run, app, tmp_path)

    assert (pinned.passes, pinned.mode) == (True, None)
    assert 'tools=["lookup"],\n        model=True' in pinned.test
    options = {"tools": ["lookup"], "model": True}
    assert_same(pinned.fixture, desk(api.url), **options)
    for changed in desk(api.url, field="x"), desk(api.url, model=ScriptedModel("No.")):
        with pytest.raises(AssertionError, match="Step 1"):
            assert_same(pinned.fixture, changed, **options)


async def test_what_the_record_cannot_tell_is_skipped(memory, debugger, api, app, tmp_path):
    run = await memory.verdict(await memory.run(load_agent(app), "go"), False)
    pinned = await debugger.pin(run, app, tmp_path)

    with pytest.raises(AssertionError, match="still there"):
        assert_fixed(pinned.fixture, desk(api.url))
    with pytest.raises(SkipTest, match="unverified"):
        assert_fixed(pinned.fixture, desk(api.url, model=ScriptedModel("Other.")))


async def test_no_secret_reaches_a_pinned_test(memory, debugger, api, app, tmp_path):
    early, late = f"early-{uuid4().hex}", f"late-{uuid4().hex}"
    register_secret("EARLY", early)
    api.order = {"total": 40, "note": f"{early} {late}"}
    agent = replace(load_agent(app), instructions=f"Use {early} and {late}.")
    run = await memory.run(agent, f"Mine are {early} and {late}.")
    register_secret("LATE", late)

    pinned = await debugger.pin(run, app, tmp_path)

    stored = pinned.fixture.read_text() + pinned.test_file.read_text()
    assert (early in stored, late in stored, "[secret:LATE]" in stored) == (False, False, True)
    assert_same(pinned.fixture, agent)


async def test_an_edited_test_is_not_overwritten(memory, debugger, app, tmp_path):
    run = await memory.run(load_agent(app), "go")
    pinned = await debugger.pin(run, app, tmp_path)
    assert await debugger.pin(run, app, tmp_path) == pinned
    pinned.test_file.write_text("# mine")

    with pytest.raises(InvalidInput, match="choose to overwrite") as refused:
        await debugger.pin(run, app, tmp_path)
    assert "--force" in refused.value.command_advice
    with pytest.raises(InvalidInput, match="cannot be written"):
        await debugger.pin(run, app, pinned.test_file)
    assert pinned.test_file.read_text() == "# mine"


async def test_a_fixture_may_be_saved_by_an_editor_but_not_cut(memory, debugger, app, tmp_path):
    fixture = (await debugger.pin(await memory.run(load_agent(app), "go"), app, tmp_path)).fixture
    text = fixture.read_text()

    fixture.write_text(text, "utf-8-sig", newline="\r\n")
    assert_same(fixture, app)
    for damaged in text[:-20], text.replace('"run.started"', '"run.claimed"'):
        fixture.write_text(damaged)
        with pytest.raises(InvalidInput, match="is not a pinned run"):
            assert_same(fixture, app)
