"""Detection of acknowledged commits that the server has lost."""
