"""Evals: forks of recorded runs, with a live model in a recorded world."""
