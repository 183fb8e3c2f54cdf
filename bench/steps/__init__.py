"""The cost of a durable step, beside other engines. Run it with `./dev bench`."""
