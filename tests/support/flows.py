"""Resumes a run from each point of its log, as if its process had been killed there."""

from backtrail.engine.log.encode import encode
from backtrail.engine.replay.fixtures import fixture_text
from backtrail.engine.replay.recording import Recordings
from backtrail.events import START, Journal
from backtrail.testing import memory_engine


async def finish(engine, agent, run, settled_as=None):
    """Approve whatever waits. A write in doubt is settled as made, with this result."""
    while not run.ended:
        wait = run.waiting[0]
        if wait.reason == "in_doubt":
            await engine.resolve(run, wait.call_id, happened=True, output=settled_as)
        else:
            await engine.approve(run, wait.call_id)
        run = await engine.run(agent, id=run.id)
    return run


async def resumed_after_each_event(agent, input, reset, settled_as=None):
    """Yield the events that were on disk, and the run that a new process made of them."""
    async with memory_engine() as engine:
        whole = await finish(engine, agent, await engine.run(agent, input, id="whole"))
        events = await engine.events(whole)
        for cut in range(1, len(events)):
            if events[cut].type == "action":
                continue  # a Thought and its Actions are one commit
            await engine.log.append(Journal(f"r{cut}"), START, [encode(e)[1] for e in events[:cut]])
            reset()
            run = await engine.run(agent, id=f"r{cut}")
            yield events[:cut], await finish(engine, agent, run, settled_as)


async def fixture_of(engine, run, folder):
    path = folder / f"{run.id}.json"
    path.write_text(fixture_text(await Recordings(engine.services).one(run.id), []))
    return path
