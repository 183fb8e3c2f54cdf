"""One reader for each format. `format.Format` is their interface, and `known` lists them."""
