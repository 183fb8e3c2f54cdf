"""`ctx.http`: clients that record their exchanges."""
