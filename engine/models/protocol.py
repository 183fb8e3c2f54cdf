"""What the runner asks of a model that needs more than the run's state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from backtrail.engine.models.reply import Model, Reply
from backtrail.events import Error, Json, Usage
from backtrail.projections.prompt.messages import Prompt
from backtrail.projections.run.state import RunState
from backtrail.tools.tool import Tool

FEATURE_REFUSED = "FeatureRefused"
"""The type of an error after which the provider asks in another way, so it is retried at once."""


@dataclass(frozen=True)
class Request:
    """What a provider is given to produce one reply."""

    run: RunState
    prompt: Prompt
    output_schema: Json = None
    """The JSON Schema that the answer must fit, if the agent has an output contract."""
    timeout: float = 600.0
    on_text: Callable[[str], None] = lambda text: None
    """Takes the reply's text as it streams in."""
    on_wording: Callable[[str], None] = lambda style: None
    """Takes the style in which a built-in provider words the prompt, for the log."""


@dataclass(frozen=True)
class BadReply:
    """A reply that cannot be used. It was paid for all the same, so its usage is recorded."""

    error: Error
    """Of kind `bad_output` if the model could do better when told why."""
    text: str = ""
    model: str = ""
    usage: Usage | None = None
    cost: float | None = None
    retry_after: float | None = None
    provider: Json = None


class Setup(NamedTuple):
    """The instructions and the model of a program's requests, as far as they are fixed."""

    instructions: str = ""
    model: Json = None
    """Its name and settings."""
    is_whole: bool = False
    """False if code adds to them as it runs, where a replay cannot notice a change."""


class Program(ABC):
    """The base class of a model that is the agent's own code and records its own requests."""

    setup = Setup()

    @abstractmethod
    async def __call__(
        self,
        run: RunState,
        clock: Callable[[], float] = ...,
        stream: Callable[[], Any] | None = None,
    ) -> Reply | BadReply:
        """Take one turn. `stream` makes a `ReplyStream`, for a model's text as it comes in."""

    @abstractmethod
    def tool_named(self, name: str) -> Tool | None:
        """Return a tool that it may call although the agent does not list it."""


class Provider(ABC):
    """The base class of a model that takes a prompt, such as one behind an API."""

    name: str
    """Such as `anthropic:claude-sonnet-5-5`. It names the model in the log and its breaker."""
    fallbacks: Sequence["Model | Provider"] = ()
    """Tried in order, before the agent's own fallback models, once this one has failed."""
    settings: Mapping[str, Json] = {}
    """Those that shape its replies, such as `temperature`. They are recorded with the agent."""
    prompt_tokens: int = 100_000
    """The agent's budget for a prompt, unless its limits give one."""

    @abstractmethod
    async def reply(self, request: Request) -> Reply | BadReply:
        """Make one request, with no retry. An exception is classified like a tool's."""
