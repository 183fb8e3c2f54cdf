# For `promtool test rules`. Each rule has a series that sets it off, and one that must not.
rule_files: [../../../observability/deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'backtrail_projection_lag{projection="traces"}', values: 0+500x70 stale}
      - {series: 'backtrail_projection_lag{projection="feed"}', values: 5000x3 0x66 stale}
      - {series: 'backtrail_writes_in_doubt{agent="stuck"}', values: 1x70}
      - {series: 'backtrail_writes_in_doubt{agent="settled"}', values: 0x58 1 1 0x9}
      - {series: 'backtrail_breaker_open{name="down"}', values: 1x70}
      - {series: 'backtrail_breaker_open{name="up"}', values: 0x70}
      - {series: 'backtrail_runs_total{agent="broken",outcome="failed"}', values: 0+5x70}
      - {series: 'backtrail_runs_total{agent="broken",outcome="completed"}', values: 0+1x70}
      - {series: 'backtrail_runs_total{agent="busy",outcome="failed"}', values: 0+5x70}
      - {series: 'backtrail_runs_total{agent="busy",outcome="completed"}', values: 0+500x70}
      - {series: 'backtrail_runs_total{agent="rare",outcome="failed"}', values: 0x30 3x40}
      - {series: 'backtrail_runs_total{agent="rare",outcome="completed"}', values: 0x70}
      - {series: 'backtrail_tool_duration_seconds_bucket{tool="slowed",le="0.1"}', values: 0+10x44 440x25}
      - {series: 'backtrail_tool_duration_seconds_bucket{tool="slowed",le="5.0"}', values: 0+10x70}
      - {series: 'backtrail_tool_duration_seconds_bucket{tool="slowed",le="+Inf"}', values: 0+10x70}
      - {series: 'backtrail_tool_duration_seconds_bucket{tool="always",le="0.1"}', values: 0x70}
      - {series: 'backtrail_tool_duration_seconds_bucket{tool="always",le="5.0"}', values: 0+10x70}
      - {series: 'backtrail_tool_duration_seconds_bucket{tool="always",le="+Inf"}', values: 0+10x70}
      - {series: 'backtrail_queue_depth{queue="ready"}', values: 0x30 2000x40}
      - {series: 'backtrail_queue_depth{queue="timers"}', values: 90000x70}
      - {series: 'backtrail_process_memory_bytes{instance="leaking"}', values: 100000000+10000000x100}
      - {series: 'backtrail_process_memory_bytes{instance="warmed"}', values: 100000000x50 900000000x50}
      - {series: 'backtrail_process_children{instance="leaking"}', values: 0+1x100}
      - {series: 'backtrail_process_children{instance="warmed"}', values: 0x50 16x50}
      - {series: 'tempo_discarded_spans_total{reason="first"}', values: _x60 7x10}
      - {series: 'tempo_discarded_spans_total{reason="again"}', values: 7x60 9x10}
      - {series: 'tempo_discarded_spans_total{reason="past"}', values: 7x70}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing",alertname=~".*(Queue|Missing|Slow|Growing).*"})
        eval_time: 30m
        exp_samples: []
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="BacktrailWriteInDoubt",agent="stuck"}', value: 1}
          - {labels: '{alertname="BacktrailBreakerOpen",name="down"}', value: 1}
          - {labels: '{alertname="BacktrailFailureBurst",agent="broken"}', value: 1}
          - {labels: '{alertname="BacktrailCompletionUnderTarget",agent="broken"}', value: 1}
          - {labels: '{alertname="BacktrailToolSlow",tool="slowed"}', value: 1}
          - {labels: '{alertname="BacktrailQueueBacklog"}', value: 1}
          - {labels: '{alertname="BacktrailProjectionBehind",projection="traces"}', value: 1}
          - {labels: '{alertname="BacktrailSpansDropped",reason="first"}', value: 1}
          - {labels: '{alertname="BacktrailSpansDropped",reason="again"}', value: 1}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing",alertname=~".*(Growing|Missing)"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="BacktrailMemoryGrowing",instance="leaking"}', value: 1}
          - {labels: '{alertname="BacktrailChildrenGrowing",instance="leaking"}', value: 1}
          - {labels: '{alertname="BacktrailMetricsMissing"}', value: 1}
