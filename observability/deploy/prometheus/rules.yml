groups:
  - name: backtrail
    rules:
      - alert: BacktrailMetricsMissing
        expr: absent(backtrail_projection_lag)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process serves the metrics. Check the workers and NATS.

      - alert: BacktrailWriteInDoubt
        expr: max by (agent) (backtrail_writes_in_doubt) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A write of {{ $labels.agent }} may or may not have happened. Settle it.

      - alert: BacktrailBreakerOpen
        expr: max by (name) (backtrail_breaker_open) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The circuit breaker of {{ $labels.name }} is open.

      - alert: BacktrailFailureBurst
        expr: |
          sum by (agent) (increase(backtrail_runs_total{outcome="failed"}[5m])) >= 10
          and
          sum by (agent) (rate(backtrail_runs_total{outcome="failed"}[5m]))
            >= sum by (agent) (rate(backtrail_runs_total{outcome="completed"}[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most runs of {{ $labels.agent }} are failing.

      - alert: BacktrailCompletionUnderTarget
        expr: |
          sum by (agent) (increase(backtrail_runs_total{outcome="completed"}[1d]))
            / (sum by (agent) (increase(backtrail_runs_total{outcome!="cancelled"}[1d])) >= 20)
            < 0.92
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Under 92% of the runs of {{ $labels.agent }} completed in the last day.

      - alert: BacktrailToolSlow
        expr: |
          (
            histogram_quantile(0.5, sum by (tool, le) (rate(backtrail_tool_duration_seconds_bucket[10m])))
            > 0.25
          )
          > 3 * histogram_quantile(0.5, sum by (tool, le) (rate(backtrail_tool_duration_seconds_bucket[1d] offset 10m)))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tool }} takes three times as long as usual."

      - alert: BacktrailQueueBacklog
        expr: max(backtrail_queue_depth{queue="ready"}) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runs are waiting for workers. Start more, or raise their concurrency.

      - alert: BacktrailProjectionBehind
        expr: max by (projection) (backtrail_projection_lag) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.projection }} projection is behind the log.

      - alert: BacktrailMemoryGrowing
        expr: |
          min_over_time(backtrail_process_memory_bytes[10m])
            > 1.2 * min_over_time(backtrail_process_memory_bytes[10m] offset 30m) + 100 * 2^20
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: The memory of {{ $labels.instance }} keeps growing.

      - alert: BacktrailChildrenGrowing
        expr: |
          min_over_time(backtrail_process_children[10m])
            >= min_over_time(backtrail_process_children[10m] offset 30m) + 5
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps gaining child processes."

      - alert: BacktrailSpansDropped
        # The counter appears with the first loss, which `increase` alone would miss.
        expr: |
          sum by (reason) (
            (tempo_discarded_spans_total unless tempo_discarded_spans_total offset 15m)
            or increase(tempo_discarded_spans_total[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Tempo drops spans ({{ $labels.reason }}). Raise its limit, and export the runs again.
