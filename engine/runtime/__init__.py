"""The effects: claiming a run, performing the core's commands, and appending the results."""
