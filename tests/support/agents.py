"""Scripted models, and ways to look at what an engine did."""

from backtrail import Agent, Call, Reply


def scripted(*turns, tools=(), name="test", **options):
    """An agent that makes each turn's calls, and then answers "done"."""

    async def model(run):
        if len(run.steps) >= len(turns):
            return Reply(answer="done")
        turn = turns[len(run.steps)]
        return Reply(calls=[turn] if isinstance(turn, Call) else turn)

    return Agent(name, model, tools=tools, **options)


def results(run):
    """Each call's output, or the type of its error."""
    return [o.error.type if o.error else o.output for step in run.steps for o in step.observations]


def reasons(run):
    return [wait.reason for wait in run.waiting]


async def of_type(engine, run, type):
    return [event for event in await engine.events(run) if event.type == type]


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now
