"""Events in, views out. Nothing here talks to NATS."""
