"""A credential that one tool makes reaches those that declare it, and nothing else."""

import asyncio
import time
from secrets import token_hex

import pytest

from backtrail import Agent, Call, Debugger, Engine, Reply, Retention, tool
from backtrail.engine.importers.exports import export_log
from backtrail.engine.runtime import vault
from support.agents import reasons, results, scripted
from support.feed import files_holding
from support.waiting import eventually


class Service:
    """Its keys have no known shape, so only keeping them can mask them."""

    def __init__(self, approve=False):
        self.made, self.used, self.revoked = [], [], []

        @tool(secrets=["key"], undo=lambda result: self.revoked.append(result["key"]))
        def create(ctx) -> dict:
            self.made.append(key := f"k/{token_hex(12)}")
            return {"key": ctx.keep_secret("key", key), "note": f"made {key}"}

        @tool(effect="read", approve=approve)
        def list_keys() -> list[str]:
            return self.made

        @tool(secrets=["key"])
        def use(header: str) -> str:
            self.used.append(header)
            return f"took {header}"

        self.create, self.use = create, use
        self.agent = Agent("keys", self.model, tools=[create, list_keys, use])

    def model(self, run):
        if len(run.steps) < 3:
            return Reply(calls=[Call(["create", "create", "list_keys"][len(run.steps)])])
        if len(run.steps) == 3:
            return Reply(calls=[Call("use", {"header": f"Key {results(run)[0]['key']}"})])
        return Reply(gave_up=True)


AGENT = Service(approve=True).agent


async def test_it_survives_a_backup_into_another_engine_and_is_forgotten(engine, home, tmp_path):
    service = Service(approve=True)
    await engine.run(service.agent, "go", id="r")
    await Retention(engine).backup(tmp_path / "backup")
    async with Engine(home=tmp_path / "other") as other:
        await Retention(other).restore(tmp_path / "backup")
        await other.approve("r", "c3-1", reason=f"I saw {service.made[1]}")
        run = await other.run(service.agent, id="r")
        assert (run.status, service.used) == ("failed", [f"Key {service.made[0]}"])
        assert service.revoked == service.made[::-1]
        assert results(run)[2] == [each["key"] for each in results(run)[:2]]

        await export_log(other.log, tmp_path / "export.jsonl")
        await Debugger(other).pin("r", f"{__name__}:AGENT", tmp_path / "pins")
        kept, _ = (await other.log.read(vault.journal_of("r"))).events
        assert not any(files_holding(tmp_path, key) for key in service.made)
        assert kept.ciphertext not in (tmp_path / "export.jsonl").read_text()

        assert files_holding(other.home, kept.ciphertext)
        await Retention(other).forget("r")
        assert not files_holding(other.home, kept.ciphertext)
        call = Call("use", {"header": results(run)[0]["key"]})
        assert results(await other.run(scripted(call, tools=[service.use]))) == ["InvalidArguments"]


async def test_runs_side_by_side_each_get_their_own(memory):
    services = [Service() for _ in range(3)]
    await asyncio.gather(*(memory.run(each.agent) for each in services))
    assert [each.revoked[::-1] for each in services] == [each.made for each in services]


@pytest.mark.parametrize(("declared", "outcome"), [(["key"], None), ([], "InvalidArguments")])
async def test_a_sub_agents_credential_reaches_only_a_tool_that_declares_it(
    memory, declared, outcome
):
    service, got = Service(), []

    def relay(first, then):
        def model(run):
            return then(run) if run.steps else Reply(calls=[first])

        return model

    @tool(secrets=declared)
    def take(key: str) -> None:
        got.append(key)

    def pass_on(run):
        calls = [Call("take", {"key": results(run)[0]["key"]})]
        return Reply(calls=calls) if len(run.steps) == 1 else Reply(answer="done")

    answer = relay(Call("create"), lambda run: Reply(answer=results(run)[0]))
    maker = Agent("maker", answer, tools=[service.create]).as_tool()
    agent = Agent("parent", relay(Call("maker", {"task": ""}), pass_on), tools=[maker, take])
    run = await memory.run(agent)
    assert (got, results(run)[1]) == ([] if outcome else service.made, outcome)


async def test_a_worker_with_another_key_sends_nothing(memory, monkeypatch):
    service = Service(approve=True)
    monkeypatch.setenv(vault.KEY_VARIABLE, "one")
    await memory.run(service.agent, "go", id="r")
    await memory.approve("r", "c3-1")
    monkeypatch.setenv(vault.KEY_VARIABLE, "another")
    run = await memory.run(service.agent, id="r")
    assert (service.used, service.revoked, reasons(run)) == ([], [], ["in_doubt"])
    assert vault.KEY_VARIABLE in run.waiting[0].detail


async def test_a_late_result_keeps_its_credential(engine):
    revoked = []

    @tool(secrets=["key"], timeout=0.05, undo=lambda result: revoked.append(result))
    def slow(ctx) -> str:
        time.sleep(0.2)
        return ctx.keep_secret("key", "late-but-real")

    def model(run):
        return Reply(gave_up=True) if run.steps else Reply(calls=[Call("slow")])

    async def has_ended():
        return (await engine.run(agent, id="r")).ended

    await engine.run(agent := Agent("late", model, tools=[slow]), "go", id="r")
    await eventually(has_ended)
    assert revoked == ["late-but-real"]
