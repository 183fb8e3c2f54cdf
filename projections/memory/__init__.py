"""Long-term memory: past decisions and resolved failures, indexed by meaning."""
