"""The judge: a model that is asked where and why a run went wrong."""
