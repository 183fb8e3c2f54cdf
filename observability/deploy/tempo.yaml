server:
  http_listen_port: 3200

distributor:
  # The most that Backtrail can be told to send. From Tempo 2.8, this is max_attribute_bytes.
  max_span_attr_byte: 16384
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317

storage:
  trace:
    backend: local
    local:
      path: /var/tempo/blocks
    wal:
      path: /var/tempo/wal

compactor:
  compaction:
    block_retention: 720h

query_frontend:
  search:
    # By default a search covers a week, though traces are kept for 30 days.
    max_duration: 744h

# Tempo acknowledges the spans that it drops past these limits, so they are not sent again.
overrides:
  defaults:
    ingestion:
      # No limit on live traces: after an outage, the log's backlog comes all at once.
      max_traces_per_user: 0
    global:
      # Just under the 16 MiB of a message between Tempo's own parts.
      max_bytes_per_trace: 15000000

usage_report:
  reporting_enabled: false
