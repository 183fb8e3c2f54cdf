import asyncio
import signal
import threading
from contextvars import ContextVar

import pytest

from backtrail import Agent, Call, Reply, run_sync, tool
from backtrail.errors import InvalidInput
from support.agents import results, scripted

user = ContextVar("user", default="nobody")


def test_a_script_runs_an_agent_and_finds_the_run_again(home):
    agent = Agent("a", lambda run: Reply(answer=run.tenant), output=str)
    assert run_sync(agent, "go", id="r", tenant="acme", home=home).result == "acme"
    with pytest.raises(InvalidInput, match="another input"):
        run_sync(agent, "stop", id="r", tenant="acme", home=home)


async def test_it_works_inside_a_running_loop(home):
    user.set("Ada")
    assert run_sync(Agent("a", lambda run: Reply(answer=user.get())), 1, home=home).result == "Ada"


def test_an_interrupt_in_a_notebook_lets_the_write_finish_and_starts_no_other(home):
    @tool
    async def pay() -> str:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(0.2)
        return "paid"

    made = []
    agent = scripted(
        Call("pay"), Call("ship"), tools=[pay, tool(lambda: made.append(1), name="ship")]
    )

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            run_sync(agent, "go", id="r", home=home)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(cell())
    loop.close()
    assert made == []
    assert results(run_sync(agent, id="r", home=home)) == ["paid", None]
