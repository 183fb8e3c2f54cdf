"""A restored run may have gone further since its backup, so it waits for a person."""

from backtrail import Call, Engine, Limits, Retention, ask_person, sleep, tool
from backtrail.testing import Clock
from support.agents import reasons, scripted

WAITS = {
    "timer": Call("sleep", {"seconds": 5000}),
    "approval": Call("ship"),
    "question": Call("ask_person", {"question": "Well?"}),
    "doubt": Call("lose"),
}


class Shop:
    def __init__(self):
        self.ledger, self.clock = [], Clock()
        note = self.ledger.append

        def lose():
            raise TimeoutError

        self.tools = [
            tool(lambda: note("charge"), name="charge", undo=lambda: note("refund")),
            tool(lambda: note("ship"), name="ship", approve=True),
            tool(lose, reconcile=lambda: note("asked")),
            ask_person,
            sleep,
        ]

    def agent(self, wait):
        return scripted(Call("charge"), WAITS[wait], tools=self.tools, limits=Limits(seconds=3600))


async def test_nothing_reaches_outside_until_a_person_releases_it(home, tmp_path):
    shop = Shop()
    async with Engine(home=home, clock=shop.clock) as engine:
        for wait in WAITS:
            await engine.run(shop.agent(wait), "go", id=wait)
        await Retention(engine).backup(tmp_path / "backup")
    shop.ledger.clear()
    shop.clock.advance(7200)

    async with Engine(home=tmp_path / "new", clock=shop.clock) as engine:

        async def go_on(wait):
            return await engine.run(shop.agent(wait), id=wait)

        await Retention(engine).restore(tmp_path / "backup")
        held = [reasons(await go_on(wait)) for wait in WAITS]
        assert (held, shop.ledger) == ([["paused"], ["approval"], ["input"], ["in_doubt"]], [])

        # Whoever cancels may have seen that it was refunded already.
        await engine.cancel("approval")
        assert (reasons(await go_on("approval")), shop.ledger) == (["in_doubt"], [])
        await engine.resolve("approval", "undo-c1-1", happened=True)
        assert ((await go_on("approval")).status, shop.ledger) == ("cancelled", [])

        await engine.resume("timer")
        assert ((await go_on("timer")).status, shop.ledger) == ("failed", ["refund"])
        await engine.send("question", "Yes.")
        assert ((await go_on("question")).status, shop.ledger) == ("failed", ["refund"] * 2)
