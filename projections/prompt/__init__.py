"""The prompt: what a model is shown of a run."""
