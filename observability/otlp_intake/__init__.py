"""Traces of agents on other frameworks, received over OTLP/HTTP and stored as runs."""
