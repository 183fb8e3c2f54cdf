"""A read-only MCP server, by which a coding agent goes from a failure mode to a fix."""
