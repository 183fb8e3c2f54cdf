"""Tools that come with Backtrail."""
