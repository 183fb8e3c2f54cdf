"""Replay debugging. Start at `debugger.Debugger`."""
