"""How a result says that work is still pending, so that asking again is polling and no loop."""

STILL_PENDING = (
    "(?i)(^|[^a-z])(pending|queued|running|processing|a?waiting|in.progress|not.(yet|ready))"
    "|处理中|等待"
)
"""Both Python and DuckDB run this pattern. It must start a word, or "spending" would match."""
