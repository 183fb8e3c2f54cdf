"""Runs a LangGraph graph on Backtrail. It needs the extra `langgraph`."""

from backtrail.integrations.langgraph.wrapping import durable

__all__ = ["durable"]
