"""Graphs of steps, written by hand or planned by a model. To the core each is just a model."""
