"""Every feature through every interface, at two sizes. Run it with `python -m bench.features`."""
