"""Checks that an operator runs on a deployment."""
