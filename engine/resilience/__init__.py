"""Protection that spans runs: breakers, lean mode, limits, cached results and alerts."""
