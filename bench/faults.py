"""Work the demo's tickets while a share of the shop's requests fail, with the policies off and on.

python bench/faults.py [--rate 0.2] [--seed 1] [--every 1]

A ticket can be completed if it is completed when nothing fails. Under faults it counts only if its
run completes, passes its checks, and leaves the same payments in the shop's ledger. Nobody helps
with a write in doubt. It exits with 1 if the policies complete under 99%, or on a double payment.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from backtrail.demo.agenda import Agenda
from backtrail.demo.fixed import agent
from backtrail.demo.people import People
from backtrail.demo.server import Fault, serving
from backtrail.demo.shop import Shop
from backtrail.demo.tickets import HOUR, make_tickets
from backtrail.engine.agents.agent import AgentTool

TARGET = 0.99
AT_ONCE = 24
TRANSIENT = [fault for fault in Fault if fault not in (Fault.STALL, Fault.TIME_OUT_AFTER)]
TIMEOUT = 2


class Weather:
    """Every request, a reconcile's too, fails by a draw that does not depend on their order."""

    def __init__(self, rate, seed):
        self.rate, self.seed = rate, seed
        self.drawn = defaultdict(list)

    def __call__(self, collection, order_id):
        earlier = self.drawn[collection, order_id]
        dice = random.Random(f"{self.seed} {collection} {order_id} {len(earlier)}")
        earlier.append(fault := dice.choice(TRANSIENT) if dice.random() < self.rate else None)
        return fault


def impatient(tool):
    """A hang lasts until the tool's timeout, so that is cut short."""
    if isinstance(tool, AgentTool):
        return replace(tool, agent=with_short_timeouts(tool.agent))
    return replace(tool, timeout=TIMEOUT, fallback=[*map(impatient, tool.fallback)])


def with_short_timeouts(agent):
    return replace(agent, tools=[*map(impatient, agent.tools)])


def without_policies(agent):
    off = {"on": {"transient": ()}, "fallback": (), "breaker": None, "reconcile": None}
    return replace(agent, tools=[replace(tool, **off) for tool in agent.tools], lean_mode=None)


async def work(home, agent, tickets, weather):
    """Returns each ticket's run and the amounts paid on its orders, and the orders paid twice."""
    agenda, agent = Agenda(time.time()), with_short_timeouts(agent)
    async with agenda.engine(home) as engine:
        shop = Shop.found(home, (order for ticket in tickets for order in ticket.orders))
        people, start = People(engine, agenda, lambda: agent), agenda.now()

        def work_together(batch):
            return asyncio.gather(*map(people.work, batch))

        for hour, first in enumerate(range(0, len(tickets), AT_ONCE)):
            batch = tickets[first : first + AT_ONCE]
            agenda.plan(start + hour * HOUR, partial(work_together, batch))
        with serving(shop, weather):
            await agenda.play()
        paid = defaultdict(list)
        for payment in shop.payments():
            paid[payment["order_id"]].append(payment["amount"])
        results = {
            ticket.id: (await engine.load(ticket.id), [paid[order.id] for order in ticket.orders])
            for ticket in tickets
        }
        return results, shop.paid_twice()


def is_done(run):
    return run.status == "completed" and all(verdict.passed for verdict in run.verdicts)


def ending(run, paid, calm_run, calm_paid):
    if not is_done(run):
        return run.waiting[0].reason if run.waiting else "failed"
    if paid != calm_paid:
        return "paid wrongly"
    return "same answer" if run.output == calm_run.output else "lesser answer"


async def main(folder, rate, seed, every):
    tickets = make_tickets()[::every]
    calm, _ = await work(folder / "calm", agent, tickets, Weather(0, seed))
    possible = [name for name, (run, _) in calm.items() if is_done(run)]
    result = {"tickets": len(tickets), "can be completed": len(possible)}
    for name, variant in ("off", without_policies(agent)), ("on", agent):
        weather = Weather(rate, seed)
        found, paid_twice = await work(folder / name, variant, tickets, weather)
        endings = Counter(ending(*found[ticket], *calm[ticket]) for ticket in possible)
        completed = endings["same answer"] + endings["lesser answer"]
        draws = [fault for faults in weather.drawn.values() for fault in faults]
        result[f"policies {name}"] = {
            "completed": completed,
            "share": completed / len(possible),
            "endings": endings,
            "requests": len(draws),
            "faults": sum(fault is not None for fault in draws),
            "paid twice": len(paid_twice),
        }
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rate", type=float, default=0.2, help="the share of requests that fail")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="take every Nth ticket")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # servers linger
        result = asyncio.run(main(Path(scratch), **vars(parser.parse_args())))
    print(json.dumps(result, indent=2))
    off, on = result["policies off"], result["policies on"]
    sys.exit(on["share"] < TARGET or bool(on["paid twice"] or off["paid twice"]))
