"""Integration over NATS: events out, commands in, and triggers."""
