"""An agent that pays its input once, and writes each payment to the file named by `LEDGER`."""

import os
from pathlib import Path

from backtrail import Agent, Call, Reply, tool


def calling(name, **arguments):
    """A model that makes one call, and then answers."""
    return lambda run: Reply(answer="done") if run.steps else Reply(calls=[Call(name, arguments)])


@tool(key=lambda args: args.order)
def pay(order: str) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(order, file=ledger)
    return "paid"


def model(run):
    return calling("pay", order=run.input)(run)


payer = Agent("payer", model, tools=[pay])
