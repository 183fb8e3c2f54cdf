"""Output functions that may write become Actions, and validators that look outside are recorded."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_ai import (
    DeferredToolRequests,
    ModelRetry,
    NativeOutput,
    PromptedOutput,
    RunContext,
    TextOutput,
    ToolOutput,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolRetryError
from pydantic_ai.output import OutputContext

from backtrail.engine.flows.failures import call_failed
from backtrail.events import Json
from backtrail.events.values import as_text, storable
from backtrail.integrations.harmless import is_harmless
from backtrail.integrations.pydantic_ai.toolset import counting, record, running
from backtrail.integrations.wrapped_tools import decline, is_for_the_model
from backtrail.tools.context import ToolContext


def only_computes(code: object) -> bool:
    """Return whether code may run again at each resume."""
    return is_harmless(code, library=("pydantic_ai.exceptions", "pydantic_ai.messages"))


def outputs_in(spec: Any) -> list[Any]:
    """Return the types and functions in an agent's `output_type`, without their markers."""
    if isinstance(spec, list | tuple):
        return [output for each in spec for output in outputs_in(each)]
    if isinstance(spec, ToolOutput):
        return outputs_in(spec.output)
    if isinstance(spec, TextOutput):
        return [spec.output_function]
    if isinstance(spec, NativeOutput | PromptedOutput):
        return outputs_in(spec.outputs)
    return [] if spec is DeferredToolRequests else [spec]


@dataclass
class OutputCalls(AbstractCapability[Any]):
    """Runs the output functions with these names, and the validators after them, as calls."""

    names: Sequence[str]
    records_others: bool
    """Whether any other output is recorded, with what its validators said of it."""

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        """Return the function's result, which is JSON if it comes from the log."""
        run = running.get()
        # In a union of native outputs, the framework does not say which function it will run.
        name = output_context.function_name or next(iter(self.names), "")
        if not (run and output_context.has_function and name in self.names):
            if self.records_others and not ctx.partial_output:
                return await _recorded(partial(handler, output), ctx)
            return await handler(output)
        live: list[object] = []

        async def perform(_: ToolContext, __: dict[str, Any]) -> object:
            running.set(None)  # an agent that the function runs is a part of this call
            try:
                with counting(ctx.usage):
                    live.append(await handler(output))
            except (ModelRetry, ToolRetryError) as retry:
                decline(retry, _reason(retry))
            return live[-1]

        asked = storable(output)
        args = asked if isinstance(asked, dict) else {"output": asked}
        seen = await run.call_code(name, args, f"{name} {ctx.run_step}", perform, needs="value")
        if seen.error:
            raise ModelRetry(seen.error.message) if is_for_the_model(seen) else call_failed(seen)
        return live[-1] if live else storable(seen.output)


async def _recorded(process: Callable[[], Awaitable[Any]], ctx: RunContext[Any]) -> Any:
    """A validator that asks a database may say something else after the run's own writes."""
    live: list[object] = []

    async def work() -> Json:
        try:
            live.append(await process())
        except (ModelRetry, ToolRetryError) as retry:
            return {"retry": _reason(retry)}
        return {"output": storable(live[-1])}

    stored = await record("the output validators", work, ctx)
    if "retry" in stored:
        raise ModelRetry(stored["retry"])
    return live[-1] if live else stored["output"]


def _reason(retry: ModelRetry | ToolRetryError) -> str:
    if isinstance(retry, ModelRetry):
        return retry.message
    return as_text(storable(retry.tool_retry.content))
