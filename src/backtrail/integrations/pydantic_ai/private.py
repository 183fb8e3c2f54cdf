"""What is read from a Pydantic AI agent's private attributes, since it has no public way."""

from pydantic_ai import Agent


def instructions_of(agent: Agent[object, object]) -> list[object]:
    """Return the agent's system prompts and instructions. Each is text, or code that makes some."""
    held = vars(agent)
    sourced = (*held["_instructions"], *held["_cap_instructions"])
    return [
        *held["_system_prompts"],
        *held["_system_prompt_functions"],
        *(each.instruction for each in sourced),
    ]
