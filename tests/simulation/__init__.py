"""A seeded simulator that drives the engine through faults. See docs/internals/architecture.md."""
