"""An agent: a model, its tools, and the rules that bound it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

from backtrail.engine.reply import Model
from backtrail.errors import InvalidInput
from backtrail.events import Action, Definition
from backtrail.projections.checks import Check, Rule, check
from backtrail.projections.prompt import Prompt, prompt
from backtrail.projections.state import OpenCall, RunState
from backtrail.tools.durations import Seconds, seconds
from backtrail.tools.limits import LeanMode
from backtrail.tools.tool import Tool


@dataclass(frozen=True, kw_only=True)
class Limits:
    steps: int = 20
    seconds: Seconds | None = None
    """From the run's start, waits included."""
    tokens: int | None = None
    cost: float | None = None
    """US dollars, tool fees included."""
    wait: Seconds | None = None
    """How long an approval or a question stays open."""
    repeats: int | None = 3
    """The model is warned after this many identical rounds, and stopped after twice as many."""
    crashes: int = 5
    """Workers in a row that may die on one step."""
    model_timeout: Seconds = 600.0
    result_chars: int = 20_000
    """A longer result is shortened for the model."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < seconds(value) < 1e15:
                raise InvalidInput(f"Limits({name}={value!r}) must be a finite number above zero.")


@dataclass(frozen=True, eq=False)
class Agent:
    name: str
    model: Model
    _: KW_ONLY
    instructions: str = ""
    tools: Sequence[Tool] = ()
    limits: Limits = Limits()
    version: str = ""
    checks: Sequence[Check | Rule] = ()
    """Judge the run once it has ended."""
    invariants: Sequence[Check | Rule] = ()
    """Judge the run after each step. One that fails stops it."""
    permit: Callable[[RunState, Action], object] | None = None
    """Asked before each attempt. Only True lets it go ahead; text is the reason for refusing."""
    fallback_answer: object = None
    """The output of a run that fails."""
    lean_mode: LeanMode | None = field(default_factory=LeanMode)
    by_name: dict[str, Tool] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and 0 < len(self.name) <= 200):
            raise InvalidInput("An agent's name must be text of 1 to 200 characters.")
        if not callable(self.model):
            raise InvalidInput(
                f"Agent {self.name}: the model must be a function from a RunState to a Reply."
            )
        for each in self.tools:
            if not isinstance(each, Tool):
                raise InvalidInput(f"Agent {self.name}: {each!r} is not a tool. Add @tool to it.")
        if twice := [name for name, n in Counter(t.name for t in self.tools).items() if n > 1]:
            raise InvalidInput(f"Agent {self.name} has more than one tool named {twice[0]}.")
        object.__setattr__(self, "by_name", {each.name: each for each in self.tools})
        object.__setattr__(self, "version", str(self.version))

    @cached_property
    def definition(self) -> Definition:
        return Definition(
            instructions=self.instructions,
            tools=tuple(each.schema for each in self.tools),
            result_chars=self.limits.result_chars,
        )

    @cached_property
    def optional_tools(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.tools if each.optional)

    def tool_for(self, call: OpenCall) -> Tool | None:
        """The tool whose turn it is: the one that was called, or one of its fallbacks."""
        called = self.by_name.get(call.action.tool)
        if called is None or call.tool == called.name:
            return called
        return called.fallbacks.get(call.tool)

    def prompt(self, run: RunState) -> Prompt:
        """What a model should be shown for the next step of `run`."""
        return prompt(run, self.definition)


def as_checks(rules: Sequence[Check | Rule]) -> list[Check]:
    return [rule if isinstance(rule, Check) else check(rule) for rule in rules]
