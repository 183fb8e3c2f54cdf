"""Times recall from long-term memory, with a real server and the real embedding model.

    python bench/memory.py --decisions 1000
    python bench/memory.py --decisions 100000

All decisions are in one agent's memory, which is the worst case, and every run has its own task.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

from backtrail import Agent, Call, Engine, Memory, Reply
from backtrail.events import START, Action, Journal, Observation, RunEnded, RunStarted, Thought
from backtrail.events.commit import encode_event

THINGS = ["lamp", "kettle", "sofa", "jacket", "phone", "bicycle", "printer", "camera", "tent"]
TOPICS = {
    "refund": ("My {} arrived broken, order {}", "a damaged delivery, wants the money back"),
    "track": ("Where is the {} from order {}?", "the order has not been delivered yet"),
    "unlock": ("I cannot log in to review my {}, account {}", "unable to sign in to the account"),
    "invoice": ("Send me an invoice for the {}, order {}", "needs a copy of an invoice"),
    "cancel": ("Cancel order {1}, I no longer want the {0}", "wants to cancel an order"),
}
RECALLS = 30


def past_run(rng: random.Random, number: int, decisions: int) -> list[bytes]:
    tool, at = rng.choice(list(TOPICS)), time.time()
    task = TOPICS[tool][0].format(rng.choice(THINGS), number)
    events = [RunStarted(at=at, agent="support", input=task)]
    for step in range(1, decisions + 1):
        call = {"at": at, "call_id": f"c{step}", "tool": tool}
        events += [
            Thought(at=at, step=step, text="The policy allows it."),
            Action(**call, step=step, args={"order": number}, effect="read"),
            Observation(**call, output="ok"),
        ]
    events.append(RunEnded(at=at, status="completed" if rng.random() < 0.8 else "failed"))
    return [encode_event(event) for event in events]


async def fill(engine: Engine, runs: int, per_run: int) -> None:
    rng = random.Random(0)
    for start in range(0, runs, 200):
        await asyncio.gather(
            *(
                engine.log.append(Journal(f"r{n}"), START, past_run(rng, n, per_run))
                for n in range(start, min(start + 200, runs))
            )
        )


async def timed(label: str, work, times: int = 1) -> None:
    spans, cpu = [], time.process_time()
    for index in range(times):
        began = time.perf_counter()
        await work(index)
        spans.append((time.perf_counter() - began) * 1000)
    print(
        f"{label}: median {statistics.median(spans):,.0f} ms, slowest {max(spans):,.0f} ms, "
        f"CPU {(time.process_time() - cpu) * 1000 / times:,.0f} ms each",
        flush=True,
    )


async def measure(home: Path, decisions: int, per_run: int) -> None:
    memory, questions = Memory(), [question for _, question in TOPICS.values()]

    async def asks(run):
        if run.steps:
            return Reply(answer="done")
        return Reply(calls=[Call("recall", {"situation": run.input})])

    async with Engine(home=home) as engine:

        def recall(index, memory=memory):
            return memory.recall(engine, questions[index % len(questions)], agent="support")

        await timed("load the model", recall)
        await fill(engine, decisions // per_run, per_run)
        await timed(f"first recall, indexing {decisions:,} decisions", recall)
        await timed("recall", recall, RECALLS)
        await timed("recall by a new Memory, from disk", lambda i: recall(i, Memory()), 3)
        for index, tool in enumerate(TOPICS):
            found = await recall(index)
            print(f"  {tool}: { ({name: t.count for name, t in found.by_action.items()}) }")
        agent = Agent("support", asks, tools=[memory.tool])
        await timed(
            "a whole run that recalls",
            lambda i: engine.run(agent, f"{questions[i % len(questions)]} ({i})"),
            RECALLS,
        )
    size = sum(path.stat().st_size for path in (home / "memory").rglob("*.sqlite"))
    print(f"cache: {size / 1e6:,.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--decisions", type=int, default=1000)
    parser.add_argument("--per-run", type=int, default=5, help="decisions in each run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        asyncio.run(measure(Path(folder) / "home", options.decisions, options.per_run))
