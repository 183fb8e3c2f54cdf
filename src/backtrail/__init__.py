"""Backtrail runs LLM agents on an event log."""
