from backtrail import Call, Worker, tool
from support.agents import reasons, results, scripted
from support.waiting import eventually


async def test_a_worker_goes_on_with_an_approved_child_and_then_its_parent(engine):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", approve=True)
    child = scripted(Call("pay"), name="payer", tools=[pay])
    parent = scripted(Call("payer", {"task": "go"}), name="parent", tools=[child.as_tool()])

    async def reaches(status):
        run = await engine.load("p")
        return run.status == status and run

    async with Worker(engine, parent):
        await engine.submit(parent, "go", id="p")
        assert reasons(await eventually(lambda: reaches("waiting"))) == ["approval"]
        await engine.approve("p/c1-1", "c1-1")
        assert (results(await eventually(lambda: reaches("completed"))), paid) == (["done"], [1])
