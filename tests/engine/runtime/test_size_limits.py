"""Input past a limit is refused by name, in a process that has little memory to waste on it."""

import subprocess
import sys

from backtrail import Call, tool
from support.agents import scripted

SCRIPT = """
import asyncio, itertools, resource
from backtrail import Agent, Call, Engine, Reply, tool
from backtrail.engine.runtime.backend import Backend

def doubling():
    value = "x" * 1000
    for _ in range(100):
        value = [value, value]
    return value

def deep():
    value = []
    for _ in range(200_000):
        value = [value]
    return value

SOURCES = {
    "huge": lambda: "x" * 2**27,
    "endless": lambda: itertools.repeat("x" * 100),
    "doubling": doubling,
    "deep": deep,
}

async def produce(name: str):
    return SOURCES[name]()

async def model(run):
    calls = [Call("produce", {"name": name}) for name in SOURCES]
    calls.append(Call("produce", "[" * 10**6))
    return Reply(calls=[] if run.steps else calls)

async def main():
    async with Engine(backend=Backend()) as engine:
        run = await engine.run(Agent("a", model, tools=[tool(produce, effect="read")]))
        for seen in run.steps[0].observations:
            print(seen.error.message)

resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
asyncio.run(main())
"""


def test_oversized_values_are_refused_under_a_memory_cap():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    )
    huge, endless, doubling, deep, arguments = done.stdout.splitlines()

    assert all("over the limit of 64 MiB" in line for line in (huge, endless))
    assert all("over 100 levels" in line or "64 MiB" in line for line in (doubling, deep))
    assert "recursion limit" in arguments


async def test_messages_of_errors_are_cut_where_the_docs_say(engine):
    @tool(effect="read", check=lambda result: result)
    def fail(raises: bool) -> str:
        if raises:
            raise ValueError("x" * 80_000)
        return "y" * 200_000

    calls = Call("fail", {"raises": True}), Call("fail", {"raises": False})
    run = await engine.run(scripted(*calls, tools=[fail]), "go")
    raised, checked = (len(step.observations[0].error.message) for step in run.steps)
    assert 8_000 < raised < 8_100  # with the note on what was left out
    assert checked == 100_000
