"""Traces, made from the log."""
