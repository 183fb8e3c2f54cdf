"""Makes an Action of each output function that may change something outside."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai import (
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
from backtrail.events.values import as_text, storable
from backtrail.integrations.pydantic_ai.toolset import running
from backtrail.integrations.wrapped_tools import decline, is_for_the_model
from backtrail.tools.context import ToolContext


def output_functions(outputs: Any) -> dict[str, Callable[..., object]]:
    """Return the functions in an agent's `output_type`, by name."""
    if isinstance(outputs, list | tuple):
        return {name: f for each in outputs for name, f in output_functions(each).items()}
    if isinstance(outputs, ToolOutput):
        return output_functions(outputs.output)
    if isinstance(outputs, TextOutput):
        return output_functions(outputs.output_function)
    if isinstance(outputs, NativeOutput | PromptedOutput):
        return output_functions(outputs.outputs)
    return {outputs.__name__: outputs} if inspect.isroutine(outputs) else {}


@dataclass
class OutputCalls(AbstractCapability[Any]):
    """Runs the output functions with these names, and the validators after them, as calls."""

    names: Sequence[str]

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
        name = output_context.function_name or self.names[0]
        if not (run and output_context.has_function and name in self.names):
            return await handler(output)
        live: list[object] = []

        async def perform(_: ToolContext, __: dict[str, Any]) -> object:
            running.set(None)  # an agent that the function runs is a part of this call
            try:
                live.append(await handler(output))
            except ModelRetry as retry:
                decline(retry, retry.message)
            except ToolRetryError as retry:
                decline(retry, as_text(storable(retry.tool_retry.content)))
            return live[-1]

        asked = storable(output)
        args = asked if isinstance(asked, dict) else {"output": asked}
        seen = await run.call_code(name, args, f"{name} {ctx.run_step}", perform, needs="value")
        if seen.error:
            raise ModelRetry(seen.error.message) if is_for_the_model(seen) else call_failed(seen)
        return live[-1] if live else storable(seen.output)
