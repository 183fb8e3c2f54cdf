import json

import pytest

from backtrail import Limits, Reply, ToolError, Usage, planning_agent, tool
from backtrail.engine.models.protocol import Provider
from backtrail.engine.workflows.constraints import compare
from backtrail.engine.workflows.planning import graph_of
from support.model_protocols import Chat
from support.model_servers import Turn

PRICES = {"flight": 300, "hotel": 250}


@pytest.fixture
def booked():
    return []


@pytest.fixture
def tools(booked):
    @tool(effect="read")
    def quote(what: str) -> dict:
        """Price something."""
        if what not in PRICES:
            raise ToolError(f"no {what}", kind="not_found")
        return {"price": PRICES[what]}

    @tool(undo=lambda what: booked.remove(what))
    def book(what: str, price: float) -> dict:
        """Buy it."""
        booked.append(what)
        return {"charged": price + 10}

    return [quote, book]


class Planner(Provider):
    name = "planner"

    def __init__(self, *plans):
        self.plans, self.prompts = iter(plans), []

    async def reply(self, request):
        self.prompts.append(request.prompt)
        return Reply(answer=next(self.plans), usage=Usage(input_tokens=100), cost=0.0)


def step(name, tool, **args):
    return {"name": name, "tool": tool, "args": args}


def trip(*hard):
    steps = [step(f"q_{what}", "quote", what=what) for what in PRICES]
    steps += [step(what, "book", what=what, price={"$from": f"q_{what}.price"}) for what in PRICES]
    return {"hard": list(hard), "soft": ["a quiet room"], "steps": steps}


def budget(limit, *terms):
    terms = terms or [{"$arg": f"{what}.price"} for what in PRICES]
    return {"text": "the budget", "left": {"$sum": terms}, "op": "<=", "right": limit}


def calls(run):
    return [action.tool for turn in run.steps for action in turn.actions]


async def test_a_plan_is_recorded_and_followed(engine, tools, booked):
    model = Planner(trip(budget(550)))
    agent = planning_agent("trip", model, tools=tools)
    run = await engine.run(agent, "Oslo, 550 at most")
    assert list(graph_of(agent, run).steps) == ["q_flight", "q_hotel", "flight", "hotel"]
    assert (run.status, run.output, booked) == ("completed", {"charged": 260}, ["flight", "hotel"])
    plan = (await engine.load(run.id)).steps[0].observations[0].output
    assert (plan["hard"][0]["right"], plan["soft"]) == (550, ["a quiet room"])
    [prompt] = model.prompts
    assert "Price something." in prompt.instructions
    assert not {"quote", "book"} & {each.name for each in prompt.tools}
    assert run.usage.input_tokens == 100


async def test_the_planner_may_be_named_by_a_string(quick, tools, booked, monkeypatch):
    with Chat() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        server.play(Turn(json.dumps({"steps": [step("a", "fly")]})), Turn(json.dumps(trip())))
        run = await quick.run(planning_agent("trip", server.model_name, tools=tools), "go")
    assert (run.error, booked, server.malformed) == (None, ["flight", "hotel"], [])
    assert "there is no tool 'fly'" in server.sent()


async def test_no_write_is_made_when_the_known_amounts_break_the_budget(quick, tools):
    run = await quick.run(planning_agent("trip", Planner(trip(budget(549))), tools=tools), "go")
    assert (run.error.kind, run.error.type) == ("check_failed", "Invariant")
    assert "'the budget' does not hold. 550 <= 549 is false" in run.error.message
    assert "book" not in calls(run)


async def test_a_part_of_a_total_stops_the_write_that_takes_it_over(quick, tools):
    plan = trip(budget(299))
    plan["steps"][3]["needs"] = ["flight"]
    run = await quick.run(planning_agent("trip", Planner(plan), tools=tools), "go")
    assert run.error.type == "Invariant"
    assert "book" not in calls(run)


async def test_a_constraint_on_an_output_is_checked_afterwards_and_undone(quick, tools, booked):
    charged = budget(560, *({"$from": f"{what}.charged"} for what in PRICES))
    run = await quick.run(planning_agent("trip", Planner(trip(charged)), tools=tools), "go")
    assert (run.error.type, calls(run).count("book") >= 2, booked) == ("Invariant", True, [])


async def test_a_constraint_that_cannot_be_checked_stops_the_writes(quick, tools):
    plan = trip({"text": "cheap car", "left": {"$from": "car.price"}, "op": "<", "right": 50})
    plan["steps"].append(
        step("car", "quote", what="car") | {"optional": True, "after": ["q_hotel"]}
    )
    run = await quick.run(planning_agent("trip", Planner(plan), tools=tools), "go")
    assert "cannot be checked: no car" in run.error.message
    assert "book" not in calls(run)


async def test_conditions_error_branches_and_decimal_totals(quick, tools, booked):
    cheap = {"left": {"$from": "price.price"}, "op": "<", "right": 100}
    plan = {
        "hard": [budget(0.3, *({"$arg": f"{name}.price"} for name in ("a", "b", "never")))],
        "steps": [
            step("car", "quote", what="car"),
            step("price", "quote", what="hotel")
            | {"when": {"step": "car", "kinds": ["not_found"]}},
            step("never", "book", what="never", price=1) | {"when": cheap},
            step("a", "book", what="a", price=0.1),
            step("b", "book", what="b", price=0.2),
        ],
        "answer": {"$first": ["car.price", "price.price"]},
    }
    run = await quick.run(planning_agent("trip", lambda _: Reply(answer=plan), tools=tools), "go")
    assert (run.error, run.output, booked) == (None, 250, ["a", "b"])


@pytest.mark.parametrize(
    ("left", "op", "right"),
    [
        ("1000.00", ">", "500"),
        ("12.50", "==", 12.5),
        ("7", "in", [7]),
        ("7", "in", "17"),
        ("007", "!=", 7),
        ("2027-01-02", "<", "2027-01-10"),
    ],
)
def test_amounts_in_text_compare_as_numbers(left, op, right):
    assert compare(left, op, right)


BUY = step("a", "book", what="x", price=5)


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        ({"steps": [step("a", "os.system")]}, "there is no tool 'os.system'"),
        ({"steps": [step("a", "book", what="x")]}, "price: missing"),
        ({"steps": [BUY | {"needs": ["a"]}]}, "wait for each other"),
        ({"steps": [step("a", "quote", what={"$from": "b"})]}, "which is no step"),
        ({"steps": [step("a", "quote", what={"$sum": [1]})]}, "not valid in that place"),
        ({"steps": [BUY | {"when": "1 + 1"}]}, "when"),
        ({"steps": [BUY | {"name": f"s{i}"} for i in range(6)]}, "the limit is 5"),
        ({"steps": [BUY], "hard": [budget(4, {"$arg": "a.price"})]}, "5 <= 4 is false"),
        ({"steps": [BUY], "hard": [budget(9, {"$arg": "a.cost"})]}, "not STEP.ARGUMENT"),
        ({"steps": [BUY], "hard": [budget(9, 5)]}, "checks nothing"),
    ],
)
async def test_an_invalid_plan_goes_back_with_the_reason(quick, tools, booked, plan, reason):
    model = Planner(plan, trip())
    agent = planning_agent("trip", model, tools=tools, limits=Limits(steps=5))
    run = await quick.run(agent, "go")
    assert reason in model.prompts[1].messages[-1].text
    assert (run.status, booked) == ("completed", ["flight", "hotel"])


async def test_a_planner_that_never_gets_it_right_runs_nothing(quick, tools):
    agent = planning_agent("trip", lambda _: Reply(answer={"steps": []}), tools=tools)
    run = await quick.run(agent, "go")
    assert (run.status, run.error.kind, calls(run)) == ("failed", "bad_output", ["make_plan"])
    assert graph_of(agent, run) is None
