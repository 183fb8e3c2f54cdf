"""A support agent and a shop that misbehaves."""
