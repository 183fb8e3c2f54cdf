"""Random agents: their tools, policies and limits, and a model that calls them at random."""

import asyncio

from backtrail import (
    LAST_GOOD,
    Agent,
    Ask,
    AskPerson,
    Breaker,
    Call,
    Fail,
    Limits,
    Pause,
    Refresh,
    Reply,
    Retry,
    Sleep,
    Tool,
    ToolError,
    Usage,
    WaitAndRetry,
)
from simulation.flow_workload import random_flow

_KINDS = "read", "read", "idempotent", "write", "write", "write", "wait"
_DEEPEST = 2
_USAGE = Usage(input_tokens=10)


def needs_approval(tool_name, order):
    return tool_name.endswith("_gated") and not tool_name.startswith("undo_") and order > 0


def has_key(tool_name):
    return "_keyed" in tool_name and not tool_name.startswith("undo_")


class Workload:
    def __init__(self, random, faults, outside, on_prompt, depth=0, flows=False):
        self._random, self._faults = random, faults
        self._outside, self._on_prompt = outside, on_prompt
        self._steps, self._most_calls = random.choice((1, 1, 2, 3)), random.choice((1, 2, 3))
        self._gives_up = random.random() < 0.2
        tools = [self._tool(random.choice(_KINDS), n) for n in range(random.randint(1, 3))]
        if depth < _DEEPEST and random.random() < 0.25:
            self._steps = min(self._steps, 2)
            child = Workload(random, faults, outside, on_prompt, depth + 1, flows).agent
            tools.append(child.as_tool(task=int))
        self.agent = Agent(
            f"agent{depth}",
            self._model,
            fallback_models=self._maybe(0.3, [self._model]) or (),
            pause_on_model_failure=random.random() < 0.3,
            tools=tools,
            limits=Limits(
                seconds=self._maybe(0.1, faults.age()),
                wait=self._maybe(0.2, faults.age()),
                crashes=random.choice((2, 5, 5)),
                tokens=self._maybe(0.15, 40),
                prompt_tokens=self._maybe(0.15, random.randint(250, 400)),
            ),
            permit=self._maybe(0.15, self._permit),
        )
        if flows:
            kept = "limits", "permit", "pause_on_model_failure"
            options = {name: getattr(self.agent, name) for name in kept}
            self.agent = random_flow(self.agent.name, random, faults, tools, **options)

    async def _model(self, run):
        self._on_prompt(run, self.agent.prompt(run))
        random = self._random
        if random.random() < 0.7:  # one that answers at once shares its commit with what follows
            await asyncio.sleep(self._faults.moment())
        if self._faults.strikes("model trouble"):
            kind = random.choice(("unavailable", "rate_limit", "bad_output", "auth"))
            raise ToolError("no reply", kind=kind, retry_after=self._maybe(0.3, 2))
        if len(run.steps) >= self._steps:
            return Reply(answer="Done.", gave_up=self._gives_up, usage=_USAGE)
        tools = random.choices(self.agent.tools, k=random.randint(1, self._most_calls))
        return Reply(calls=[self._call(tool) for tool in tools], usage=_USAGE)

    def _call(self, tool):
        (argument,) = tool.parameters["properties"]
        return Call(tool.name, {argument: self._random.randrange(3)})

    async def _permit(self, run, action):
        await asyncio.sleep(self._faults.moment())
        return self._random.random() < 0.8

    async def _renew(self):
        await asyncio.sleep(self._faults.moment())

    async def _wait(self, ctx, args):
        span = self._faults.age()
        return self._random.choice((Sleep(span), Ask("Well?"), Ask("Quick!", timeout=span)))

    def _tool(self, kind, number):
        if kind == "wait":
            return _tool(f"wait{number}", self._wait, effect="read")
        reads, maybe = kind == "read", self._maybe
        keyed, gated = not reads and maybe(0.4, "_keyed"), maybe(0.25, "_gated")
        name = f"{kind}{number}{keyed or ''}{gated or ''}"
        undo = None if reads else maybe(0.4, self._outside.undo)
        spare = maybe(0.3, True) and self._acting(f"spare{number}", kind, undo=undo)
        return self._acting(
            name,
            kind,
            approve=lambda args: needs_approval(name, args.order),
            key=(lambda args: str(args.order // 2)) if keyed else None,
            key_space=name if keyed else "",  # sub-agents share it
            fallback=list(filter(None, [spare, reads and maybe(0.3, LAST_GOOD)])),
            cache=(reads and maybe(0.3, 5)) or 0,
            concurrency=maybe(0.15, 1),
            undo=undo,
        )

    def _acting(self, name, effect, **options):
        random, outside = self._random, self._outside
        call = outside.call_in_thread if random.random() < 0.3 else outside.call
        retries = Retry(2, 0.005), Retry(3, 0.005), Retry(3, 2), WaitAndRetry(1), Retry(1)
        last_resort = random.choice(((), (), (), (Pause(),), (Fail(),), (AskPerson(),)))
        tool = _tool(
            name,
            lambda ctx, args: call(tool, ctx, args),
            effect=effect,
            atomic=random.random() < 0.5,
            timeout=1,
            reconcile=None if effect == "read" else self._maybe(0.5, outside.reconcile),
            breaker=self._maybe(0.4, Breaker(failures=random.choice((1, 3)), cooldown=2)),
            on={
                "transient": [random.choice(retries), *last_resort],
                "auth": [Refresh(self._renew), *last_resort],
                "business_rule": last_resort,
                "bad_output": last_resort,
            },
            **options,
        )
        return tool

    def _maybe(self, chance, value):
        return value if self._random.random() < chance else None


def _tool(name, run, **options):
    parameters = {"properties": {"order": {}}}
    return Tool(name=name, description="", parameters=parameters, parse=dict, run=run, **options)
