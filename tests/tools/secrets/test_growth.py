"""Many secrets, and long runs that may hold some, cost no more than their number."""

import asyncio
from hashlib import sha256

from backtrail import Agent, Call, Limits, Reply, register_secret, tool
from backtrail.engine.runtime import vault
from backtrail.events.shared import SecretKept
from backtrail.testing import memory_engine
from backtrail.tools.secrets import masking, patterns


def key(number):
    return sha256(str(number).encode()).hexdigest()[:24]


def test_a_new_secret_does_not_compile_all_the_others_again(monkeypatch):
    compiled, matcher = [], patterns.matcher
    monkeypatch.setattr(masking, "_registry", masking._Registry())
    monkeypatch.setattr(patterns, "matcher", lambda some: compiled.extend(some) or matcher(some))

    for n in range(100):
        reference = register_secret(f"key{n}", key(n))
        assert masking.mask(f"{key(n)} {key(n // 2)}") == f"{reference} [secret:key{n // 2}]"

    assert len(compiled) < 10 * 100
    assert len(masking._registry._patterns.parts) <= 6
    assert masking.mask("ghp_" + "a1B2" * 9) == "[masked:api_key]"
    register_secret("renamed", key(0))
    assert masking.mask(key(0)) == "[secret:renamed]"


@tool(secrets=["key"], approve=True)
async def use(ctx, number: int, credential: str = "") -> str:
    return credential or ctx.keep_secret("key", f"{key(number)}{ctx.run.id}")


async def test_each_step_is_searched_for_references_once(monkeypatch):
    searched, search = [], vault._in_step
    monkeypatch.setattr(vault, "_in_step", lambda step: searched.append(1) or search(step))

    async def rules(run):
        if (done := len(run.steps)) == 40:
            return Reply(answer=f"{key(0)}r")
        first = run.steps[0].observations[0].output if done else ""
        return Reply(calls=[Call("use", {"number": done, "credential": first})])

    agent = Agent("keys", rules, tools=[use], limits=Limits(steps=50))
    async with memory_engine() as engine:
        run = await engine.run(agent, "Go.", id="r")
        while not run.ended:
            await engine.approve(run, run.waiting[0].call_id)
            run = await engine.run(agent, id="r")

    reference = run.steps[0].observations[0].output
    assert reference.startswith("[secret:key:")
    assert {run.output, *(step.observations[0].output for step in run.steps)} == {reference}
    assert len(searched) < 5 * 40


async def test_credentials_that_are_kept_at_once_are_each_stored_once(monkeypatch):
    @tool(effect="read", secrets=["key"])
    async def fetch(ctx, number: int) -> str:
        return ctx.keep_secret("key", key(number))

    async def rules(run):
        calls = [Call("fetch", {"number": number}) for number in range(20)]
        return Reply(answer="Done.") if run.steps else Reply(calls=calls)

    async with memory_engine() as engine:
        journals, read = [], engine.log.read

        async def slow_read(journal, *after):
            journals.append(journal)
            await asyncio.sleep(0)
            return await read(journal, *after)

        monkeypatch.setattr(engine.log, "read", slow_read)
        await engine.run(Agent("keys", rules, tools=[fetch]), "Go.", id="r")
        stored = (await read(vault.journal_of("r"))).events

    assert [type(event) for event in stored] == [SecretKept] * 20
    assert journals.count(vault.journal_of("r")) == 1
