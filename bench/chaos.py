"""Pay for orders on 3 workers and 3 nodes while they are killed and frozen, then audit it all.

python bench/chaos.py [--runs 2000] [--faults 120] [--seed 1] [--keep FOLDER]

It exits with 1 unless every order was paid exactly once, every acknowledged commit is in the log,
every run has completed, and no loss of commits was reported.
"""

import argparse
import asyncio
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from backtrail import Engine
from backtrail.engine.ops.doctor import examine
from backtrail.errors import InvalidInput
from backtrail.events import Intent

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))
from support import payments  # noqa: E402
from support.nats import NatsCluster  # noqa: E402
from support.waiting import eventually  # noqa: E402
from support.workers import WorkerProcess  # noqa: E402

APP = """
from support.payments import agent, record_acknowledgements

record_acknowledgements({acknowledged!r})
"""
FAULTS = [
    ("kill", "before request"),
    ("kill", "node"),
    ("freeze", "before request"),
    ("kill", "worker"),
    ("kill", "before reply"),
    ("freeze", "node"),
    ("freeze", "worker"),
    ("freeze", "before reply"),
]
BLACKOUT_EVERY = 40
SETTLE_SECONDS = 120


class Chaos:
    def __init__(self, seed, longest_freeze):
        self.random, self.longest_freeze = random.Random(seed), longest_freeze
        self.workers, self.nodes = [], []
        self.done = Counter()
        self.hurt = {}
        """The task that will heal each worker or node that is down."""
        self._ambush = None

    async def strike(self, number):
        how, where = FAULTS[number % len(FAULTS)]
        if where == "node" or number % BLACKOUT_EVERY == BLACKOUT_EVERY - 1:
            await asyncio.gather(*(self.hurt[node] for node in self.nodes if node in self.hurt))
            if where == "node":
                self._hurt(self.random.choice(self.nodes), how, where)
            else:
                for node in self.nodes:
                    self._hurt(node, "kill", "all nodes")
            return
        await eventually(lambda: len(self._healthy()) >= 2, "two healthy workers")
        if where != "worker":
            self._ambush = how, where, asyncio.Event()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ambush[2].wait(), 15)
                return
            self._ambush = None
        self._hurt(self.random.choice(self._healthy()), how, "worker")

    def spring(self, point, pid):
        """The worker is inside its tool and waits for our reply, so it can get no further."""
        victims = [worker for worker in self._healthy() if worker.pid == pid]
        if victims and self._ambush and self._ambush[1] == point:
            (how, _, sprung), self._ambush = self._ambush, None
            self._hurt(victims[0], how, point)
            sprung.set()

    def _healthy(self):
        for healing in self.hurt.values():
            if healing.done():
                healing.result()  # it failed, and its error says why
        return [worker for worker in self.workers if worker not in self.hurt]

    def _hurt(self, victim, how, where):
        async def heal():
            if how == "freeze":
                await asyncio.sleep(self.random.uniform(0.1, 1) * self.longest_freeze)
                victim.thaw()
            elif victim in self.nodes:
                await asyncio.sleep(self.random.uniform(0, 0.25) * self.longest_freeze)
                await asyncio.to_thread(victim.start)
            else:
                victim.start()
                await eventually(lambda: victim.is_serving, "a new worker")
            del self.hurt[victim]

        getattr(victim, how)()
        self.done[f"{how} {where}"] += 1
        self.hurt[victim] = asyncio.create_task(heal())


async def attend(engine, service, unended):
    """Play the person who approves payments, and who settles doubts with the service."""
    while True:
        for run_id in list(unended):
            run = await engine.load(run_id)
            if run.ended:
                unended.remove(run_id)
            for wait in run.waiting:
                with suppress(InvalidInput):  # a late result came first
                    if wait.reason == "approval":
                        await engine.approve(run, wait.call_id)
                    elif wait.reason == "in_doubt":
                        paid = service.void(run_id, wait.call_id, run.calls[wait.call_id].attempt)
                        output = "paid" if paid else None
                        await engine.resolve(run, wait.call_id, happened=paid, output=output)
        await asyncio.sleep(0.5)


async def audit(engine, service, ids, acknowledged):
    stored = set()
    for partition, end in enumerate(await engine.log.ends()):
        async for batch in engine.log.scan(partition, 0, end):
            for seq, commit in batch:
                events = commit.partition(b'"events":[')[2][:-2]
                stored.add((json.loads(commit)["name"], seq, payments.fingerprint([events])))
    noted = {tuple(json.loads(line)) for line in acknowledged.read_text().splitlines()}
    endings, intents, seen = Counter(), set(), Counter()
    for run_id in ids:
        run, events = await engine.load(run_id), await engine.events(run_id)
        endings[run.error.type if run.error else f"{run.status}: {run.output}"] += 1
        intents |= {(run_id, e.call_id, e.attempt) for e in events if isinstance(e, Intent)}
        seen.update(getattr(event, "source", event.type) for event in events)
    findings = await examine(engine)
    faults = {
        "paid twice": sum(count > 1 for count in service.ledger.values()),
        "not paid": len(set(ids) - set(service.ledger)),
        "attempts without an intent": len(service.intents - intents),
        "acknowledged commits lost": len(noted - stored),
        "runs not completed": len(ids) - endings["completed: paid"],
        "runs stranded": sum(len(finding.runs) for finding in findings),
        "alarms of lost commits": len(await engine.log.audit.unacknowledged()),
    }
    return {
        "endings": endings,
        "acknowledged commits": len(noted),
        "settled by reconcile": seen["reconcile"],
        "settled by a person": seen["resolved"],
        "late results": seen["late_result"],
        "violations": faults,
    }


async def main(folder, runs, faults, seed, longest_freeze):
    chaos, began = Chaos(seed, longest_freeze), time.monotonic()
    acknowledged, app = folder / "acknowledged.jsonl", folder / "cashier.py"
    app.write_text(APP.format(acknowledged=str(acknowledged)))
    payments.record_acknowledgements(acknowledged)
    ids, unended = [f"order-{number}" for number in range(runs)], set()
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(NatsCluster(folder))
        service = payments.PaymentService(
            before_request=lambda pid: chaos.spring("before request", pid),
            before_reply=lambda pid: chaos.spring("before reply", pid),
        )
        await stack.enter_async_context(service)
        engine = await stack.enter_async_context(Engine(folder / "home", cluster.url))
        env = {
            "BACKTRAIL_NATS_URL": cluster.url,
            "BACKTRAIL_HOME": str(folder / "home"),
            "PAYMENTS_URL": service.url,
            "PYTHONPATH": os.fspath(TESTS),
        }
        chaos.nodes = cluster.nodes
        for number in range(3):
            chaos.workers.append(WorkerProcess(f"{app}:agent", folder / f"w{number}.log", env))
            stack.callback(chaos.workers[-1].kill)
        await eventually(lambda: all(worker.is_serving for worker in chaos.workers), "workers")

        async def submit(number):
            await asyncio.sleep(chaos.random.random())
            await engine.submit(payments.agent, number, id=ids[number])
            unended.add(ids[number])

        async with asyncio.TaskGroup() as group:
            person = group.create_task(attend(engine, service, unended))
            for number in range(faults):
                share = range(runs * number // faults, runs * (number + 1) // faults)
                await asyncio.gather(chaos.strike(number), *map(submit, share))
                print(f"fault {number + 1}: {len(unended)} runs open", file=sys.stderr)
            await asyncio.gather(*chaos.hurt.values())
            for _ in range(SETTLE_SECONDS * 10):
                await asyncio.sleep(0.1)
                if not unended:
                    break
            person.cancel()
        result = await audit(engine, service, ids, acknowledged)
        result["violations"]["workers that died unasked"] = sum(w.is_dead for w in chaos.workers)
    seconds = round(time.monotonic() - began)
    total = sum(chaos.done.values())
    return {"runs": runs, "seconds": seconds, "faults": total, "by kind": chaos.done} | result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--longest-freeze", type=float, default=14, help="seconds")
    parser.add_argument("--keep", type=Path, help="a new folder for the stores and logs")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        if keep := options.pop("keep"):
            keep.mkdir(parents=True)
        result = asyncio.run(main((keep or Path(scratch)).resolve(), **options))
    print(json.dumps(result, indent=2))
    sys.exit(any(result["violations"].values()))
