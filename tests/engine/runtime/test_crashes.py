"""Real processes, killed and raced, against a payment service with its own ledger."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from backtrail.engine.agents.loader import load_agent
from support.agents import of_type, reasons, results
from support.crashing import crash
from support.waiting import eventually

APP = """
import asyncio, os
from backtrail import *

URL = os.environ["PAYMENTS"]

async def pay(ctx: ToolContext, amount: int) -> str:
    reply = await ctx.http.post(URL, json={"key": ctx.idempotency_key, "amount": amount})
    return reply.raise_for_status().json()

async def find_payment(ctx: ToolContext):
    ledger = (await ctx.http.get(URL)).json()
    return Happened("found") if ledger[0]["key"] == ctx.idempotency_key else NotFound()

@tool(effect="read")
async def read(n: int) -> str:
    await asyncio.sleep(600 if n == 1 and os.environ.get("CHILD") else 0.05 * (2 - n))
    return f"{n} by the {'child' if os.environ.get('CHILD') else 'test'}"

def agent(calls, *tools):
    return Agent("shop", lambda run: Reply(calls=[] if run.steps else calls), tools=tools)

PAY = [Call("pay", {"amount": 5})]
plain = agent(PAY, tool(pay))
reconciling = agent(PAY, tool(pay, reconcile=find_payment))
idempotent = agent(PAY, tool(pay, effect="idempotent"))
gated = agent(PAY, tool(pay, approve=True))
reading = agent([Call("read", {"n": n}) for n in range(3)], read)
"""


@pytest.fixture
def shop(tmp_path, home, payments, monkeypatch):
    (tmp_path / "shop.py").write_text(APP)
    monkeypatch.setenv("PAYMENTS", payments.url)
    monkeypatch.syspath_prepend(tmp_path)

    class Shop:
        def agent(self, name):
            return load_agent(f"{tmp_path}/shop.py:{name}")

        @contextmanager
        def process(self, name):
            main = "from backtrail.cli.main import main; main()"
            with subprocess.Popen(
                [sys.executable, "-c", main, "run", f"shop.py:{name}", "go", "--id", "r", "--json"],
                cwd=tmp_path,
                env=os.environ | {"BACKTRAIL_HOME": str(home), "CHILD": "1"},
                stdout=subprocess.PIPE,
            ) as process:
                try:
                    yield process
                finally:
                    process.kill()

        async def kill_once_paid(self, name):
            payments.may_answer.clear()
            with self.process(name):
                await eventually(lambda: asyncio.sleep(0, payments.ledger))
            payments.may_answer.set()

    return Shop()


async def test_a_payment_cut_off_by_a_kill_waits_in_doubt(engine, shop, payments):
    await shop.kill_once_paid("plain")
    run = await engine.run(shop.agent("plain"), id="r")

    assert (run.status, reasons(run)) == ("waiting", ["in_doubt"])
    assert await engine.run(shop.agent("plain"), id="r") == run

    await engine.resolve(run, run.waiting[0].call_id, happened=True, output="paid-1")
    run = await engine.run(shop.agent("plain"), id="r")
    assert (run.status, results(run), len(payments.ledger)) == ("completed", ["paid-1"], 1)


async def test_reconcile_settles_a_payment_cut_off_by_a_kill(engine, shop, payments):
    await shop.kill_once_paid("reconciling")
    run = await engine.run(shop.agent("reconciling"), id="r")
    assert (run.status, results(run), len(payments.ledger)) == ("completed", ["found"], 1)


async def test_an_idempotent_call_runs_again_with_the_same_key(engine, shop, payments):
    await shop.kill_once_paid("idempotent")
    run = await engine.run(shop.agent("idempotent"), id="r")

    assert run.status == "completed"
    assert payments.ledger == [payments.ledger[0]] * 2


async def test_of_several_processes_that_resume_a_run_one_acts(engine, shop, payments):
    run = await engine.run(shop.agent("gated"), "go", id="r")
    await engine.approve(run, run.waiting[0].call_id)
    payments.may_answer.clear()
    with shop.process("gated") as first, shop.process("gated") as second:
        await eventually(lambda: asyncio.sleep(0, payments.ledger))
        follower = asyncio.create_task(engine.run(shop.agent("gated"), id="r"))
        await asyncio.sleep(0.7)
        payments.may_answer.set()
        run = await follower
        printed = [json.loads(process.communicate()[0]) for process in (first, second)]

    assert (run.status, len(payments.ledger)) == ("completed", 1)
    assert printed == [run.to_json()] * 2
    assert len(await of_type(engine, run, "run.claimed")) == 2


async def test_parallel_reads_that_had_finished_before_a_kill_are_kept(engine, shop):
    await engine.submit(shop.agent("reading"), "go", id="r")

    async def two_done():
        return len(await of_type(engine, "r", "observation")) == 2

    with shop.process("reading"):
        await eventually(two_done)
    run = await engine.run(shop.agent("reading"), id="r")

    assert results(run) == ["0 by the child", "1 by the test", "2 by the child"]
    assert [o.call_id for o in await of_type(engine, run, "observation")] == [
        "c1-3",
        "c1-1",
        "c1-2",
    ]


async def test_a_loop_that_shuts_down_leaves_its_write_in_doubt(engine, shop, payments):
    payments.may_answer.clear()
    task = asyncio.create_task(engine.run(shop.agent("plain"), "go", id="r"))
    await eventually(lambda: asyncio.sleep(0, payments.ledger))
    await crash(engine, task)

    assert reasons(await engine.run(shop.agent("plain"), id="r")) == ["in_doubt"]
    assert len(payments.ledger) == 1
