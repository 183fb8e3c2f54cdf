"""Flows: async functions as models, whose awaited calls are recorded and never made again."""
