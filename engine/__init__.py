"""The log, and everything that runs agents on it."""
