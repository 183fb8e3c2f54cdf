"""Replay debugging. `debugger.Debugger` is the way in."""
