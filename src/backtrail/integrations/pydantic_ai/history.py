"""Records each history processor that does more than compute, such as one that summarises."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from pydantic_ai import ModelMessage, RunContext
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.durable_exec import JSON_CODEC

from backtrail.events import Json
from backtrail.integrations.pydantic_ai.outputs import only_computes
from backtrail.integrations.pydantic_ai.toolset import record


def with_recorded_history(capabilities: Sequence[Any]) -> list[Any] | None:
    """Return the capabilities with those processors recorded, or None if there is none."""
    changed = [
        ProcessHistory(partial(_process, each))
        if isinstance(each, ProcessHistory) and not only_computes(each.processor)
        else each
        for each in capabilities
    ]
    return changed if any(a is not b for a, b in zip(changed, capabilities, strict=True)) else None


async def _process(
    own: ProcessHistory[Any], ctx: RunContext[Any], messages: list[ModelMessage]
) -> list[ModelMessage]:
    """Only what lies between the unchanged first and last messages is stored."""

    async def work() -> Json:
        before = JSON_CODEC.dump(list[ModelMessage], messages)
        after = JSON_CODEC.dump(list[ModelMessage], await own.process_history(ctx, list(messages)))
        last = _in_common(before[::-1], after[::-1])
        first = _in_common(before, after := after[: len(after) - last])
        return {"first": first, "between": after[first:], "last": last}

    kept = await record("a history processor", work, ctx)
    between = JSON_CODEC.load(list[ModelMessage], kept["between"])
    return [*messages[: kept["first"]], *between, *messages[len(messages) - kept["last"] :]]


def _in_common(some: Sequence[Json], others: Sequence[Json]) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(some, others, strict=False))))
