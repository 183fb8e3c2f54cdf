"""What is read from a Pydantic AI agent's private attributes, since it has no public way."""

from typing import Any, NamedTuple


class OwnCode(NamedTuple):
    """What an agent's author gave it. Each prompt and instruction is text, or makes some."""

    system_prompts: list[object]
    instructions: list[object]
    validators: list[object]


def own_code_of(agent: Any) -> OwnCode:
    """Return an agent's prompts and validators. If it keeps them elsewhere, they count as code."""
    try:
        return OwnCode(
            [*agent._system_prompts, *agent._system_prompt_functions],
            [each.instruction for each in (*agent._instructions, *agent._cap_instructions)],
            [each.function for each in agent._output_validators],
        )
    except AttributeError:
        return OwnCode([exec], [exec], [exec])  # which may do anything
