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


async def test_an_evals_forks_are_listed_only_for_a_search_of_their_id(console):
    async with Engine(console.folder / "home") as engine:
        await engine.run(agent := desk([]), "late o1", id="crowded", tenant="Crowd Ltd")
        await Debugger(engine).evaluate(agent, runs=["crowded"], id="many")
        await Debugger(engine).fork("crowded", agent, at=1, id="by-hand")

    def listed(**query):
        return {run["id"] for run in console.read("/api/runs", **query)}

    assert listed(tenant="Crowd Ltd") == listed(search="crowd ltd") == {"crowded", "by-hand"}
    assert listed(search="crowded") == {"crowded", "crowded.many.1-1"}


def test_the_inbox_is_searched_in_all_that_its_cards_show(console):
    value = "请尽快处理。" * 200 + "末尾"
    calls = [["publish", {"value": value}], ["echo", {"value": "Afterthought"}]]
    console.run("clerk", calls, "wordy-card", tenant="Wordy Ltd")
    for words in ("末尾", "afterthought", "wordy ltd"):
        assert [each["run_id"] for each in console.read("/api/inbox", search=words)] == [
            "wordy-card"
        ]
