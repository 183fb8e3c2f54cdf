"""Tools that run programs, and the process pool."""
