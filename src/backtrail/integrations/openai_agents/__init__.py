"""Runs an agent of the OpenAI Agents SDK on Backtrail. It needs the extra `openai-agents`."""

from backtrail.integrations.openai_agents.wrapping import durable

__all__ = ["durable"]
