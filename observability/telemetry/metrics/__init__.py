"""Metrics, counted from the log."""
