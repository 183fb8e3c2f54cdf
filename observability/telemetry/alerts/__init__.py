"""Alerts and the weekly report, sent to a webhook."""
