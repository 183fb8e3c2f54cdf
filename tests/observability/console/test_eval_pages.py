from backtrail import Debugger, Engine
from support.refund_desk import FIX, desk


async def test_evals_are_listed_and_compared(console):
    async with Engine(console.folder / "home") as engine:
        await engine.run(agent := desk([]), "late o1", id="<i>evaluated")
        texts = ["Refund.", FIX]
        debugger = Debugger(engine)
        await debugger.evaluate(agent, runs=["<i>evaluated"], instructions=texts, id="two")

    listed = console.get("/evals").text
    assert all(part in listed for part in ("two:1", "1 still failing", "two:2", "1 fixed"))
    both = console.get("/evals/cases", params={"a": "two:1", "b": "two:2"}).text
    assert all(part in both for part in (">still failing<", ">fixed<", "too small to tell"))
    assert "<i>" not in both
    assert ">fixed<" in console.get("/evals/cases", params={"a": "two:2"}).text
    assert console.get("/evals/cases", params={"a": "none"}).is_client_error
    pair = {"a": "<i>evaluated", "b": "<i>evaluated.two.2-1"}
    assert "not run" in console.get("/compare", params=pair).text
