"""A seeded simulator that drives the real engine through faults. See docs/simulator.md."""
