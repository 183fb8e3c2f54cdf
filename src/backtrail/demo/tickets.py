"""Two weeks of tickets, the same each time. Only causes are scripted here, never outcomes."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from backtrail.demo.server import Fault
from backtrail.demo.shop import Order

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800


def moment(week: int, day: str, hour: float) -> float:
    """Return the seconds from the start of week 1 to that day and hour."""
    days = ("Mon", "Tue", "Wed", "Thu", "Fri").index(day)
    return (week - 1) * WEEK + days * DAY + hour * HOUR


NEW_ORDER_API = moment(2, "Tue", 14), moment(2, "Fri", 15)
OUTAGE = moment(2, "Thu", 8.5), moment(2, "Thu", 8.55)
SLOW_PAYMENTS = (moment(2, "Fri", 8.5),) * 2


@dataclass(frozen=True, eq=False)
class Topic:
    """A kind of ticket: its text, how often it comes, and what goes wrong with it."""

    text: str
    """The ticket's text, with a {} for each order."""
    counts: tuple[int, int]
    """How many come in each week."""
    during: tuple[float, float] | None = None
    """They come evenly spaced in this span. Without one, at any time in office hours."""
    dollars: tuple[int, int] = (8, 95)
    new_api: bool = False
    """The last order that it names is served by version 2 of the order API."""
    parcel_lost: bool = False
    remote: bool = False
    faults: Mapping[str, tuple[Fault, ...]] = field(default_factory=dict)
    """For a collection of the shop, what goes wrong with the first requests about the order."""
    approval: Literal["given", "refused", "withdrawn", "forgotten"] = "given"
    verdict: tuple[bool, str] | None = None
    """What the customer says afterwards."""
    writes_again: bool = False


@dataclass(frozen=True)
class Ticket:
    """One customer's message, with its time of arrival and its orders."""

    id: str
    at: float
    text: str
    orders: tuple[Order, ...]
    topic: Topic


_DAMAGED = "Order {} came damaged. Please refund it."
_BOTH = "Orders {} and {} both came damaged. Please refund them."
_WHERE = "Where is my order {}?"
_WRONG = "Order {} is the wrong colour. Please exchange it."
_LARGE = (120, 480)

HASH_SIGN = Topic("My order #{} came damaged. Please refund it.", (12, 12))
LATE = Topic("Order {} came a week late and I want my money back.", (9, 12))
RENAMED = Topic(_DAMAGED, (0, 17), NEW_ORDER_API, new_api=True)
KILLED = Topic(_DAMAGED, (0, 1), SLOW_PAYMENTS, faults={"refunds": (Fault.HANG_AFTER,)})
FORGOTTEN = Topic(_DAMAGED, (0, 2), dollars=_LARGE, approval="forgotten")
NO_COURIER = Topic(_WRONG, (1, 2), remote=True)
TOPICS = (
    FORGOTTEN,
    HASH_SIGN,
    LATE,
    RENAMED,
    KILLED,
    Topic(_DAMAGED, (48, 28)),
    Topic(_DAMAGED, (12, 12), verdict=(True, "Quick and easy.")),
    Topic(_DAMAGED, (3, 3), writes_again=True),
    Topic(_BOTH, (6, 3)),
    Topic(_BOTH, (0, 2), (moment(2, "Wed", 10), moment(2, "Fri", 11)), new_api=True),
    Topic(_WHERE, (48, 26)),
    Topic(_WHERE, (0, 7), (moment(2, "Tue", 16), moment(2, "Fri", 13)), new_api=True),
    Topic(_WHERE, (0, 12), OUTAGE),
    Topic(_WHERE, (2, 3), parcel_lost=True),
    Topic("My lamp came damaged. Please refund it.", (3, 3)),
    Topic(
        "Order {} came damaged. Please send a new one.",
        (2, 3),
        verdict=(False, "I asked for a replacement, not for my money back."),
    ),
    Topic(_DAMAGED, (6, 5), dollars=_LARGE),
    Topic(_DAMAGED, (2, 2), dollars=_LARGE, approval="refused"),
    Topic(_DAMAGED, (1, 1), dollars=_LARGE, approval="withdrawn"),
    Topic(_DAMAGED, (4, 12), faults={"orders": (Fault.THROTTLE,)}),
    Topic(_WHERE, (1, 6), faults={"orders": (Fault.THROTTLE,) * 2}),
    Topic(_DAMAGED, (1, 5), faults={"orders": (Fault.THROTTLE,) * 5}),
    Topic(_DAMAGED, (0, 1), SLOW_PAYMENTS, faults={"refunds": (Fault.TIME_OUT_AFTER,)}),
    Topic(_DAMAGED, (0, 1), SLOW_PAYMENTS, faults={"refunds": (Fault.STALL,)}),
    Topic(_WRONG, (3, 3)),
    NO_COURIER,
)

_ITEMS = ("lamp", "kettle", "rug", "mirror", "clock", "vase", "stool", "teapot")
_PLACES = ("the north depot", "the south depot", "the sorting centre", "your local post office")


def make_tickets() -> list[Ticket]:
    """Return the tickets of both weeks, in order of arrival."""
    rng = random.Random(1)
    arrivals = [(at, topic) for topic in TOPICS for at in _arrivals(topic, rng)]
    numbers = count(1001)
    drafts = []
    for at, topic in sorted(arrivals, key=lambda arrival: arrival[0]):
        named = max(topic.text.count("{}"), 1)
        orders = tuple(
            Order(
                id=str(next(numbers)),
                item=rng.choice(_ITEMS),
                amount=round(rng.uniform(*topic.dollars), 2),
                place=None if topic.parcel_lost else rng.choice(_PLACES),
                api=2 if topic.new_api and index == named else 1,
                remote=topic.remote,
            )
            for index in range(1, named + 1)
        )
        text = topic.text.format(*(order.id for order in orders))
        drafts.append((at, text, orders, topic))
        if topic.writes_again:
            drafts.append((at + HOUR, f"In case you missed it: {text}", orders, topic))
    drafts.sort(key=lambda draft: draft[0])
    return [Ticket(f"t-{number}", *draft) for number, draft in enumerate(drafts, 101)]


def _arrivals(topic: Topic, rng: random.Random) -> list[float]:
    if topic.during:
        (start, end), total = topic.during, sum(topic.counts)
        return [start + (end - start) * index / total for index in range(total)]
    return [
        moment(week, "Mon", rng.uniform(9, 16)) + rng.randrange(5) * DAY
        for week, total in enumerate(topic.counts, 1)
        for _ in range(total)
    ]
