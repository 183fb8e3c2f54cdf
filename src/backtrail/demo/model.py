"""A script that stands in for an LLM, mistakes included. It is a pure function of the run."""

import re
from dataclasses import replace

from backtrail import Call, Reply, RunState, Usage
from backtrail.events import Observation

KEEPS_HASH_SIGN = {"1.2"}
"""The versions that take the # in "#1042" for a part of the order number."""
ONLY_PROMISES = {"1.2", "1.4"}
"""The versions that tell the customer of a late order that it is refunded, and pay nothing."""
PAY_FIRST = "pay first"
"""Instructions with these words stop that. They are the only words that the script heeds."""

_ORDER_NUMBER = re.compile(r"#?\b\d{4}\b")
_PREAMBLE_TOKENS = 900
_DOLLARS_A_TOKEN_IN, _DOLLARS_A_TOKEN_OUT = 3e-6, 15e-6


def scripted_model(run: RunState, instructions: str = "") -> Reply:
    """Return the next reply, with a token for every four characters at a made-up price."""
    reply = _next_reply(replace(run, instructions=run.instructions or instructions))
    history = [run.input, *(seen.output for step in run.steps for seen in step.observations)]
    read = _PREAMBLE_TOKENS + len(str(history)) // 4
    written = len(f"{reply.thought} {reply.calls} {reply.answer}") // 4
    return replace(
        reply,
        model="scripted",
        usage=Usage(input_tokens=read, output_tokens=written),
        cost=round(read * _DOLLARS_A_TOKEN_IN + written * _DOLLARS_A_TOKEN_OUT, 6),
    )


def _next_reply(run: RunState) -> Reply:
    asked = _result(run, "ask_person")
    numbers = _ORDER_NUMBER.findall(f"{run.input} {asked.output if asked else ''}")
    if not numbers and asked:
        return _give_up("I still have no order number.")
    if not numbers:
        question = Call("ask_person", {"question": "What is your order number?"})
        return Reply("The ticket names no order.", [question])
    sentences = []
    for number in numbers:
        move = _handle(run, number if run.version in KEEPS_HASH_SIGN else number.lstrip("#"))
        if isinstance(move, Reply):
            return move
        sentences.append(move)
    return Reply(answer=" ".join(sentences))


def _handle(run: RunState, order_id: str) -> Reply | str:
    """Return the next reply about one order, or what to tell the customer once it is dealt with."""
    found = _result(run, "lookup_order", order_id)
    if found is None:
        return Reply(f"Look up order {order_id}.", [Call("lookup_order", {"order_id": order_id})])
    if found.error:
        return _give_up("I cannot go on without the order.")
    if "where" in str(run.input).lower():
        return _track(run, order_id)
    if "exchange" in str(run.input):
        swapped = _result(run, "exchange")
        if swapped is None:
            return Reply("Hand this over to exchanges.", [Call("exchange", {"task": order_id})])
        if not swapped.error:
            return f"A courier will swap order {order_id} on {swapped.output}."
    return _refund(run, order_id, found.output["amount"])


def _refund(run: RunState, order_id: str, amount: float) -> Reply | str:
    promise = f"I have refunded ${amount:.2f} for order {order_id}."
    is_careless = run.version in ONLY_PROMISES and PAY_FIRST not in run.instructions.lower()
    if is_careless and "late" in str(run.input).split():
        return promise
    paid = _result(run, "refund", order_id)
    if paid is None:
        call = Call("refund", {"order_id": order_id, "amount": amount})
        return Reply(f"The customer is owed ${amount:.2f}.", [call])
    if paid.error and paid.error.type == "Rejected":
        return f"We have looked into order {order_id}, and cannot pay it back."
    return _give_up("The refund did not go through.") if paid.error else promise


def _track(run: RunState, order_id: str) -> Reply | str:
    order, parcel = {"order_id": order_id}, _result(run, "track_parcel", order_id)
    if parcel is None:
        return Reply("Find the parcel.", [Call("track_parcel", order)])
    if parcel.error:
        return _give_up("Nobody can say where the parcel is.")
    if parcel.output["place"] is None:
        return Reply("No place yet. Ask again.", [Call("track_parcel", order)])
    offer = _result(run, "find_offer", order_id)
    if offer is None and not run.withdrawn:
        return Reply("Look for a discount.", [Call("find_offer", order)])
    answer = f"Order {order_id} is at {parcel.output['place']}."
    if parcel.source == "fallback":
        answer += " That may be out of date: the carrier does not answer."
    if offer and not offer.error:
        answer += f" For your wait, here is a discount: {offer.output['code']}."
    if run.withdrawn:
        answer += " I cannot look for discounts just now."
    return answer


def _result(run: RunState, tool: str, order_id: str | None = None) -> Observation | None:
    for step in reversed(run.steps):
        for action, seen in zip(step.actions, step.observations, strict=True):
            if action.tool == tool and action.args.get("order_id") == order_id:
                return seen
    return None


def _give_up(reason: str) -> Reply:
    return Reply(reason, gave_up=True)
