"""An agent that has a model write a plan, and then follows it as a workflow.

The planner is a sub-agent with no tools, so it can only propose. Its output contract is the check
of the plan, and the run's first step records the plan that passed.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

from pydantic import model_validator

from backtrail.engine.agent import Agent, Limits
from backtrail.engine.models.protocol import Provider
from backtrail.engine.reply import Call, Model, Reply
from backtrail.engine.workflows.plan import FORMAT, Plan, Program, translate
from backtrail.engine.workflows.progress import Progress
from backtrail.engine.workflows.values import Halt
from backtrail.engine.workflows.workflow import for_graph
from backtrail.events.values import as_text
from backtrail.projections.state import RunState
from backtrail.tools.invoke import explain, problem
from backtrail.tools.tool import Tool

PLAN_TOOL = "make_plan"

_INSTRUCTIONS = """\
Plan the user's task. You cannot call tools: your answer is the plan, which is then carried out.
First list the task's hard constraints (such as a budget or a date) and its soft ones (wishes).
Then give at most {max_steps} steps that keep them, each one call of a tool listed below.
{format}

Tools:
{tools}"""


def planning_agent(
    name: str,
    model: Model | Provider | str,
    *,
    tools: Sequence[Tool],
    instructions: str = "",
    limits: Limits | None = None,
    fallback_models: Sequence[Model | Provider | str] = (),
    **options: Any,
) -> Agent:
    """`limits.steps` bounds the plan. The other options are those of `Agent`."""
    limits = limits or Limits()
    follower = _Follower(tools, limits.steps)

    class CheckedPlan(Plan):
        @model_validator(mode="after")
        def can_run(self) -> Self:
            follower.translate(self)
            return self

    listed = "\n".join(each.schema.model_dump_json() for each in tools)
    brief = _INSTRUCTIONS.format(max_steps=limits.steps, format=FORMAT, tools=listed)
    planner = Agent(
        f"{name} planner",
        model,
        instructions=f"{instructions}\n\n{brief}".strip(),
        fallback_models=fallback_models,
        output=CheckedPlan,
        limits=limits,
        version=options.get("version", ""),
    )
    return Agent(
        name,
        follower,
        tools=[planner.as_tool(PLAN_TOOL, "Plan the task.", task=Any), *tools],
        limits=for_graph(limits, limits.steps + 1),
        **options,
    )


class _Follower:
    def __init__(self, tools: Sequence[Tool], max_steps: int) -> None:
        self._tools, self._max_steps = tools, max_steps
        self._program = lru_cache(128)(lambda text: self.translate(Plan.model_validate_json(text)))

    def translate(self, plan: Plan) -> Program:
        return translate(plan, {each.name: each for each in self._tools}, self._max_steps)

    async def __call__(self, run: RunState) -> Reply:
        if not run.steps:
            return Reply("Make a plan.", [Call(PLAN_TOOL, {"task": run.input})])
        [planned] = run.steps[0].observations
        if planned.error:
            return Reply(error=planned.error)
        try:
            return _follow(self._program(as_text(planned.output)), run)
        except Halt as halt:
            return Reply(error=halt.error)
        except ValueError as error:  # the tools have changed, or a person has edited the plan
            message = f"The run's plan cannot be followed: {explain(error)}"
            return Reply(error=problem("flow", "invalid_input", "InvalidPlan", message))


def _follow(program: Program, run: RunState) -> Reply:
    progress = Progress(program.graph, run)
    arguments = progress.asked | {step.name: args for step, args in progress.ready}
    for invariant in program.invariants:
        invariant.enforce(progress.results, arguments)
    # Reads go first: what they find may rule a write out.
    reads = [each for each in progress.ready if each.step.reads]
    return progress.reply(reads or progress.ready)
