"""The `Debugger`: one face for replays, forks and evals."""
