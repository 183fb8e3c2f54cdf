"""The `backtrail` command."""
