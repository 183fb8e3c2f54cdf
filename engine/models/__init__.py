"""Models that live behind a provider's API."""
