"""The shop's orders and its ledger of refunds. Both are files in the demo's home.

It pays whatever it is asked to, even twice. So its ledger shows if the engine repeats a write.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import RLock
from typing import Any, Self, TypeAlias

from backtrail.errors import InvalidInput

ORDERS, LEDGER = "orders.json", "ledger.jsonl"

Answer: TypeAlias = tuple[int, dict[str, Any]]
"""An HTTP status and a body."""


@dataclass(frozen=True)
class Order:
    """An order as the shop stores it."""

    id: str
    item: str
    amount: float
    place: str | None
    """Where the carrier has its parcel."""
    api: int = 1
    """Version 2 of the order API calls the amount `total`."""
    remote: bool = False
    """No courier goes there."""


class Shop:
    """Answers requests about orders, refunds and exchanges."""

    def __init__(self, home: Path) -> None:
        try:
            listed = json.loads((home / ORDERS).read_bytes())
        except OSError:
            raise InvalidInput(
                f"{home} is not the home of a demo. Run `backtrail demo`, and set BACKTRAIL_HOME "
                "as it says."
            ) from None
        self._orders = {order["id"]: Order(**order) for order in listed}
        self._ledger = home / LEDGER
        self._unpaid: dict[str, str] = {}
        """The state of each reference that is `void` or `processing`."""
        self._lock = RLock()

    @classmethod
    def found(cls, home: Path, orders: Iterable[Order]) -> Self:
        (home / ORDERS).write_text(json.dumps([asdict(order) for order in orders]), "utf-8")
        (home / LEDGER).touch()
        return cls(home)

    def payments(self) -> list[dict[str, Any]]:
        with self._lock:
            return [json.loads(line) for line in self._ledger.read_bytes().splitlines()]

    def paid_twice(self) -> list[str]:
        counts = Counter(payment["order_id"] for payment in self.payments())
        return [order_id for order_id, count in counts.items() if count > 1]

    def look_up(self, collection: str, order_id: str) -> Answer:
        if (order := self._orders.get(order_id)) is None:
            return 404, {"error": "no such order"}
        amount = "amount" if order.api == 1 else "total"
        views: dict[str, dict[str, Any]] = {
            "orders": {"id": order.id, "item": order.item, amount: order.amount},
            "parcels": {"place": order.place},
            "warehouse": {"place": "our warehouse's loading dock"},
            "offers": {"code": f"THANKS-{order.id}"},
        }
        return (200, views[collection]) if collection in views else (404, {"error": "no such page"})

    def pay(self, order_id: str, amount: float, reference: str) -> Answer:
        if order_id not in self._orders:
            return 404, {"error": "no such order"}
        payment = {"order_id": order_id, "amount": amount, "reference": reference}
        with self._lock:
            if self._unpaid.get(reference) == "void":
                return 409, {"error": "this reference is void"}
            with self._ledger.open("a", encoding="utf-8") as ledger:
                ledger.write(json.dumps(payment) + "\n")
        return _receipt(payment)

    def arrange(self, collection: str, order_id: str) -> Answer:
        """Answer one step of an exchange. The shop does not record these."""
        if (order := self._orders.get(order_id)) is None:
            return 404, {"error": "no such order"}
        if collection == "couriers":
            refusal = 412, {"error": "no courier serves this address"}
            return refusal if order.remote else (200, {"day": "Monday"})
        return 200, {"item": order.item, "reserved": collection == "reservations"}

    def stall(self, reference: str) -> None:
        """Begin a payment, and never get to its end."""
        with self._lock:
            self._unpaid.setdefault(reference, "processing")

    def settle(self, reference: str) -> Answer:
        with self._lock:
            for payment in self.payments():
                if payment["reference"] == reference:
                    return _receipt(payment)
            return 200, {"state": self._unpaid.setdefault(reference, "void")}


def _receipt(payment: dict[str, Any]) -> Answer:
    return 200, {"state": "paid", "order_id": payment["order_id"], "amount": payment["amount"]}
