"""The rules of a run, as pure functions with no I/O. Start with `decide`."""
