"""A process that never loaded the app masks the app's secrets in what people type."""

from urllib.parse import quote

import pytest
from pydantic import BaseModel

from backtrail import Call, Engine, Limits, Retention, Review, register_secret, tool
from backtrail.engine.importers.exports import export_log
from backtrail.engine.nats import fetch
from backtrail.engine.nats.erasing import erase
from backtrail.engine.runtime.fingerprints import FINGERPRINTS
from backtrail.errors import BacktrailError
from backtrail.events import Journal
from backtrail.observability.feed.service import Feed
from backtrail.tools.secrets import masking
from support.agents import scripted
from support.consoles import serving
from support.feed import command as nats_command
from support.feed import files_holding
from support.in_process import command
from support.names import locate

SECRET = "tr0ub4dor&3"
JOURNAL = Journal(FINGERPRINTS, "log")


class Notes(BaseModel):
    note: str = ""


@tool(approve=True)
def pay() -> None:
    raise TimeoutError


AGENT = scripted(Call("pay"), tools=[pay], data=Notes)


def test_no_command_stores_it(home, tmp_path, new_process):
    (tmp_path / "typed_app.py").write_text(
        f"from {__name__} import AGENT as agent\n"
        f"from backtrail import register_secret\nregister_secret('crm', {SECRET!r})"
    )
    app, why = f"{tmp_path / 'typed_app.py'}:agent", ("--reason", f"it is {SECRET}.")
    for arguments in [
        ("run", app, "go", "--id", "a"),
        ("run", app, "go", "--id", "b"),
        ("submit", app, f"use {SECRET}", "--id", "c"),
        ("send", "a", f"glued{SECRET}in"),
        ("data", "a", "--set", f'{{"note": "{SECRET}"}}', *why),
        ("pause", "a", *why),
        ("resume", "a", *why),
        ("approve", "a", "c1-1", *why),
        ("run", app, "--id", "a"),
        ("resolve", "a", "c1-1", "--happened", "--output", f'{{"{SECRET}": 1}}', *why),
        ("reject", "b", "c1-1", *why),
        ("cancel", "b", *why),
        ("verdict", "b", "--failed", *why),
    ]:
        result = command(home, *arguments)
        assert not isinstance(result.exception, BacktrailError), result.exception
        assert result.exit_code != 2, result.stderr
        new_process()
    assert not files_holding(home, "tr0ub4dor")
    assert command(home, "export", "-").stdout.count("[secret:crm]") >= 12


async def test_nor_does_http_or_nats(engine, home, new_process):
    register_secret("crm", SECRET)
    await engine.run(AGENT, "go", id="r")
    new_process()
    with serving(home.parent) as console:
        console.post("/api/runs/r/send", json={"text": SECRET}).raise_for_status()
    async with Engine(backend=engine.backend) as other, Feed(other, AGENT, events=False):
        reply = await nats_command(other, "start", run_id="s", agent="test", input=SECRET)
        assert reply["ok"], reply
        new_process()
        assert (await nats_command(other, "pause", run_id="r", reason=SECRET))["ok"]
    assert not files_holding(home, "tr0ub4dor")


@pytest.mark.parametrize(
    ("value", "typed"),
    [
        ("two wörds here", "say two wörds here!"),
        (SECRET, f"https://example.test/?p={quote(SECRET)}"),
        (SECRET, "x" * 100_000 + SECRET),
    ],
    ids=["phrase", "link", "long"],
)
async def test_it_is_found_in_a_message(memory, new_process, value, typed):
    register_secret("crm", value)
    await memory.run(AGENT, "go", id="r")
    register_secret("crm", "rotated-since")
    await memory.run(AGENT)
    new_process()
    async with Engine(backend=memory.backend) as operator:
        await operator.send("r", f"{typed} rotated-since tr0ub4dor&4")
    new_process()
    text = (await memory.events("r"))[-1].text
    assert (text.count("[secret:crm]"), text.endswith(" tr0ub4dor&4")) == (2, True)


async def test_fingerprints_are_stored_once_backed_up_and_not_exported(
    engine, home, tmp_path, new_process, monkeypatch
):
    for _ in range(2):
        monkeypatch.setenv("CRM_PASSWORD", SECRET)
        async with Engine(backend=engine.backend) as worker:
            await worker.run(scripted(Call("absent"), Call("absent"), limits=Limits(steps=1)))
        monkeypatch.delenv("CRM_PASSWORD")
        new_process()
    events = (await engine.log.read(JOURNAL)).events
    [fingerprint] = [each for each in events if each.reference == "[secret:CRM_PASSWORD]"]
    await export_log(engine.log, tmp_path / "export.jsonl")
    assert fingerprint.slow not in (tmp_path / "export.jsonl").read_text()

    await Retention(engine).backup(tmp_path / "backup")
    async with Engine(home=tmp_path / "other") as other:
        await Retention(other).restore(tmp_path / "backup")
        [mode] = await Review(other).modes()
        await Review(other).ignore(mode.id, reason=SECRET)
        new_process()
        run = await other.submit(AGENT, {"say": [SECRET]}, metadata={"note": SECRET})
    assert run.input == {"say": ["[secret:CRM_PASSWORD]"]}
    assert not files_holding(tmp_path, "tr0ub4dor")
    assert masking.reveal("[secret:CRM_PASSWORD]", ["CRM_PASSWORD"]) == "[secret:CRM_PASSWORD]"


async def test_a_gap_in_the_fingerprints_stops_no_run(engine, home, new_process):
    register_secret("other", "another-secret")
    register_secret("crm", SECRET)
    await engine.run(AGENT, "go", id="r")
    stream, subject = locate(JOURNAL)
    await erase(
        engine.log.requester,
        stream,
        (await fetch.get(engine.log.requester, stream, seq=1, next_by_subj=subject))[0],
    )
    async with Engine(backend=engine.backend) as worker:
        await worker.run(AGENT)
    new_process()
    async with Engine(backend=engine.backend) as operator:
        await operator.send("r", SECRET)
    assert not files_holding(home, "tr0ub4dor")
