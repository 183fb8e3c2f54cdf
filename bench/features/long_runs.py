"""Long runs and conversations, where each step could come to cost more than the last."""

from typing import Any

from backtrail import Agent, Call, Engine, Reply, RunState, Suspended, Worker, ask_person, tool
from bench.features.desk import NO_LIMIT, look_up, prose
from bench.features.feature import Action, Case, Feature, Table, counts_to_size
from bench.features.shapes import calling, succeeded

TURNS_EACH = 8


async def ask(run: RunState) -> Reply:
    assert interviewer.prompt(run).messages
    if (asked := len(run.steps)) == run.input:
        return Reply(answer="done")
    return Reply(calls=[Call("ask_person", {"question": f"And number {asked}?"})])


interviewer = Agent("interviewer", ask, tools=[ask_person], limits=NO_LIMIT)


async def in_rounds(c: Case, agent: Agent, task: object) -> RunState:
    """Answer or approve whatever the run waits for, and drive it on, until it ends."""
    run = await c.engine.run(agent, task)
    while not run.ended:
        if (wait := run.waiting[0]).reason == "approval":
            await c.engine.approve(run, wait.call_id)
        else:
            await c.engine.send(run, prose(len(run.steps), 20))
        run = await c.engine.run(agent, id=run.id)
    return run


async def a_worker(c: Case) -> None:
    await c.stack.enter_async_context(Worker(c.engine, interviewer))


def through_a_worker(send: Action) -> Action:
    async def way(c: Case) -> RunState:
        await c.engine.submit(interviewer, c.size, id=c.id)
        async for event in c.engine.follow(c.id):
            if isinstance(event, Suspended):
                await send(c)
        return await c.engine.load(c.id)

    return way


def all_steps(c: Case, run: Any) -> bool:
    return succeeded(run) == c.size


async def release(number: int) -> None:
    pass


@tool(undo=release)
async def reserve(number: int) -> str:
    """Hold a seat."""
    return "held"


async def reserve_then_give_up(run: RunState) -> Reply:
    if (done := len(run.steps)) == run.input:
        return Reply(answer="Sold out.", gave_up=True)
    return Reply(calls=[Call("reserve", {"number": done})])


booker = Agent("booker", reserve_then_give_up, tools=[reserve], limits=NO_LIMIT)
talker = calling(look_up)


async def converse(c: Case) -> int:
    run = None
    for turn in range(c.size):
        run = await c.engine.run(talker, prose(turn, 20), continues=run)
    return len(run.earlier) + 1


async def converse_in_new_engines(c: Case) -> int:
    """A new engine knows as little as a new process, and leaves out the time to start Python."""
    run = None
    for turn in range(c.size):
        async with Engine(c.engine.home) as engine:
            run = await engine.run(talker, prose(turn, 20), continues=run and run.id)
    return len(run.earlier) + 1


async def converse_side_by_side(c: Case) -> int:
    runs: list[RunState | None] = [None] * c.size
    for turn in range(TURNS_EACH):
        runs = [await c.engine.run(talker, prose(turn, 20), continues=run) for run in runs]
    return sum(len(run.earlier) + 1 == TURNS_EACH for run in runs)


ROUNDS = [
    Feature(
        "questions, answered", None, all_steps, python=lambda c: in_rounds(c, interviewer, c.size)
    ),
    Feature(
        "questions, by a worker",
        a_worker,
        all_steps,
        python=through_a_worker(lambda c: c.engine.send(c.id, "17")),
        http=through_a_worker(lambda c: c.send(f'POST /runs/{c.id}/send {{"text": "17"}}')),
        nats=through_a_worker(lambda c: c.send(f'send {{"run_id": "{c.id}", "text": "17"}}')),
    ),
    Feature(
        "writes, undone",
        None,
        lambda c, run: len(run["undo"]["observations"]) == c.size,
        python=lambda c: c.engine.run(booker, c.size),
    ),
]
TURNS = [
    Feature("a conversation", None, counts_to_size, python=converse),
    Feature("a new engine a turn", None, counts_to_size, python=converse_in_new_engines),
]
CHATS = [Feature("many conversations", None, counts_to_size, python=converse_side_by_side)]

TABLES = [Table(50, "steps", ROUNDS), Table(10, "turns", TURNS), Table(40, "chats", CHATS)]
