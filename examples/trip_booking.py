"""Books a flight, a hotel and a car. If the payment fails, the bookings are cancelled again.

    python examples/trip_booking.py

The suppliers are stand-ins that keep their bookings in `BOOKINGS`.
"""

import asyncio

from backtrail import Engine, Step, ToolError, Workflow, ref, tool

PRICES = {
    "flight": {"Lisbon": 240, "Oslo": 310},
    "hotel": {"Lisbon": 380, "Oslo": 620},
    "car": {"Lisbon": 90},
}
BOOKINGS: dict[str, str] = {}


@tool(effect="read")
def find_offer(what: str, city: str) -> dict:
    """Find the cheapest flight, hotel or car for a city."""
    if city not in PRICES[what]:
        raise ToolError(f"No {what} is on offer for {city}.", kind="not_found")
    return {"offer": f"{what} for {city}", "price": PRICES[what][city]}


def cancel(offer: str, traveller: str) -> str:
    BOOKINGS[f"{traveller}: {offer}"] = "cancelled"
    return f"Cancelled the {offer}."


@tool(undo=cancel)
def book(offer: str, traveller: str) -> str:
    """Reserve an offer."""
    BOOKINGS[f"{traveller}: {offer}"] = "booked"
    return offer


@tool
def charge(amount: int, card_limit: int) -> int:
    """Charge the traveller's card."""
    if amount > card_limit:
        raise ToolError(f"The card was declined for {amount}.", kind="business_rule")
    return amount


def total(flight, hotel, car=None, book_car=None):
    """Each parameter names a step. A default makes that dependency weak."""
    return flight["price"] + hotel["price"] + (car["price"] if book_car else 0)


city, traveller = ref("input.city"), ref("input.traveller")
workflow = Workflow(
    "trip",
    [
        # The three searches run at once. The trip goes ahead without a car if need be.
        Step("flight", find_offer, {"what": "flight", "city": city}),
        Step("hotel", find_offer, {"what": "hotel", "city": city}),
        Step("car", find_offer, {"what": "car", "city": city}, optional=True),
        Step("book_flight", book, {"offer": ref("flight.offer"), "traveller": traveller}),
        Step("book_hotel", book, {"offer": ref("hotel.offer"), "traveller": traveller}),
        Step("book_car", book, {"offer": ref("car.offer"), "traveller": traveller}, optional=True),
        Step(
            "pay",
            charge,
            {"amount": total, "card_limit": ref("input.card_limit")},
            needs=["book_flight", "book_hotel"],
        ),
    ],
    answer={
        "flight": ref("book_flight"),
        "hotel": ref("book_hotel"),
        "car": ref("book_car", default=None),
        "paid": ref("pay"),
    },
)
booker = workflow.agent()


async def main():
    print(workflow.mermaid())
    async with Engine() as engine:
        for name, place, limit in [("Ada", "Lisbon", 1000), ("Bo", "Oslo", 500)]:
            run = await engine.run(booker, {"traveller": name, "city": place, "card_limit": limit})
            print(name, run.status, run.error.message if run.error else run.output)
    for booking, state in BOOKINGS.items():
        print(f"{booking}: {state}")


if __name__ == "__main__":
    asyncio.run(main())
