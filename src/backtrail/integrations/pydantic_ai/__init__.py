"""Runs a Pydantic AI agent on Backtrail. It needs the extra `pydantic-ai`."""

from backtrail.integrations.pydantic_ai.capability import BacktrailDurability
from backtrail.integrations.pydantic_ai.wrapping import durable

__all__ = ["BacktrailDurability", "durable"]
