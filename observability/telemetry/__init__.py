"""Traces, metrics and alerts, made from the log."""
