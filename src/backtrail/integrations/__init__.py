"""`durable` for agents that are written with other frameworks. Each module needs its extra."""
