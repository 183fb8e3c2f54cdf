"""Long runs and conversations, where each step could come to cost more than the last."""

from backtrail import Agent, Call, Engine, Reply, RunState, ask_person, tool
from bench.features.desk import NO_LIMIT, look_up, prose
from bench.features.feature import Case, Feature, Table
from bench.features.shapes import calling

TURNS_EACH = 8


async def ask(run: RunState) -> Reply:
    assert interviewer.prompt(run).messages
    if (asked := len(run.steps)) == run.input:
        return Reply(answer="done")
    return Reply(calls=[Call("ask_person", {"question": f"And number {asked}?"})])


interviewer = Agent("interviewer", ask, tools=[ask_person], limits=NO_LIMIT)


async def answer_questions(c: Case) -> RunState:
    run = await c.engine.run(interviewer, c.size)
    while not run.ended:
        await c.engine.send(run, prose(len(run.steps), 20))
        run = await c.engine.run(interviewer, id=run.id)
    return run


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


def counts_to_size(c: Case, count: int) -> bool:
    return count == c.size


ROUNDS = [
    Feature(
        "questions, answered", None, lambda c, r: len(r["steps"]) == c.size, python=answer_questions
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
