"""What an agent can do: tools, their errors and their policies."""
