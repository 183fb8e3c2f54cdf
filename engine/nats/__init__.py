"""The log, the key-value store, signals and wake-ups, on NATS JetStream."""
