"""A real crash: a second process takes a ticket, and is killed once the shop has paid."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

from backtrail.demo.agenda import Agenda
from backtrail.demo.shop import Shop
from backtrail.demo.support import agent
from backtrail.demo.tickets import Ticket
from backtrail.errors import BacktrailError


async def kill_after_payment(ticket: Ticket, shop: Shop, home: Path, now: float) -> None:
    """Run the ticket in a second process, and kill that as soon as the shop has paid."""
    # -P keeps the user's folder, and any module in it, off the import path.
    command = sys.executable, "-P", "-m", __name__, home, repr(now), ticket.id, ticket.text
    process = await asyncio.create_subprocess_exec(*command)
    try:
        while all(payment["order_id"] != ticket.orders[0].id for payment in shop.payments()):
            if process.returncode is not None:
                raise BacktrailError(f"The process for ticket {ticket.id} ended without paying.")
            await asyncio.sleep(0.05)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _take_ticket(home: str, now: str, ticket_id: str, text: str) -> None:
    async with Agenda(float(now)).engine(Path(home)) as engine:
        await engine.run(agent, text, id=ticket_id)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(_take_ticket(*sys.argv[1:]))
