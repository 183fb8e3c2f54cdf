"""An agent that has a model write a plan, and then follows it as a workflow.

The planner is a sub-agent with no tools, so it can only propose. Its output contract is the check
of the plan, and the run's first step records the plan that passed.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from pydantic import model_validator

from backtrail.engine.agents.agent import Agent, Limits
from backtrail.engine.models.protocol import Provider
from backtrail.engine.models.reply import Call, Model, Reply
from backtrail.engine.workflows.graph import Graph
from backtrail.engine.workflows.plan import FORMAT, Plan, Program, translate
from backtrail.engine.workflows.progress import Progress
from backtrail.engine.workflows.typed_readers import checked_for_any_plan
from backtrail.engine.workflows.values import Halt
from backtrail.engine.workflows.workflow import Workflow, for_graph
from backtrail.events import Observation
from backtrail.events.errors import explain, make_error
from backtrail.events.values import as_text
from backtrail.projections.prompt.incremental import Carried
from backtrail.projections.run.state import RunState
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
    """Return an agent that has `model` write a plan for each task, and then follows it.

    `limits.steps` bounds the plan. The other options are those of `Agent`.
    """
    limits, tools = limits or Limits(), checked_for_any_plan(tools)
    by_name, max_steps = {each.name: each for each in tools}, limits.steps

    class CheckedPlan(Plan):
        @model_validator(mode="after")
        def can_run(self) -> Self:
            translate(self, by_name, max_steps)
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
        _PlanFollower(by_name, max_steps),
        tools=[planner.as_tool(PLAN_TOOL, "Plan the task.", task=Any), *tools],
        limits=for_graph(limits, limits.steps + 1),
        **options,
    )


def graph_of(agent: Agent, run: RunState) -> Graph | None:
    """Return the graph that a run follows: its agent's, or the one that it has planned."""
    if isinstance(agent.model, Workflow):
        return agent.model.graph
    if isinstance(agent.model, _PlanFollower) and run.steps and run.steps[0].observations:
        with suppress(Halt):
            return agent.model.program(run).graph
    return None


class _PlanFollower:
    def __init__(self, tools: dict[str, Tool], max_steps: int) -> None:
        self._tools, self._max_steps = tools, max_steps
        self._programs = Carried[Program]()

    def program(self, run: RunState) -> Program:
        """Raises `Halt` if the run's first step gave no plan that can be followed."""
        planned = run.steps[0].observations
        kept = self._programs.take(planned, ())
        program = kept[1] if kept else self._read(planned[0])
        self._programs.keep(planned, (), program)
        return program

    def _read(self, planned: Observation) -> Program:
        if planned.error:
            raise Halt(planned.error)
        try:
            plan = Plan.model_validate_json(as_text(planned.output))
            return translate(plan, self._tools, self._max_steps)
        except ValueError as error:  # the tools have changed, or a person has edited the plan
            message = f"The run's plan cannot be followed: {explain(error)}"
            raise Halt(make_error("flow", "invalid_input", "InvalidPlan", message)) from None

    async def __call__(self, run: RunState) -> Reply:
        if not run.steps:
            return Reply("Make a plan.", [Call(PLAN_TOOL, {"task": run.input})])
        try:
            program = self.program(run)
            progress = Progress.of(program.graph, run)
            for invariant in program.invariants:
                invariant.enforce(progress.results, progress.arguments)
            return progress.reply(reads_first=True)  # what they find may rule a write out
        except Halt as halt:
            return Reply(error=halt.error)
