"""A run's state, folded from its events."""
