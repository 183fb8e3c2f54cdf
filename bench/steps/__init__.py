"""The cost of a durable step, beside DBOS. Run it with `./dev bench`."""
