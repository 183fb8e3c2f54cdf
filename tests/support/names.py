"""What things are called in the default namespace, which most tests use."""

from backtrail.engine.nats.names import Names

NAMES = Names()
LOG_STREAMS, AUDIT_STREAM, FEED_STREAM = NAMES.log_streams, NAMES.audit_stream, NAMES.feed_stream
BLOB_BUCKET, BLOB_STREAM = NAMES.blob_bucket, NAMES.blob_stream
READY, TIMERS = NAMES.queues
locate = NAMES.locate
