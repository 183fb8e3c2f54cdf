global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: backtrail
    # Finds every copy of the worker. One of them at a time serves the metrics of the log.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
  - job_name: tempo
    static_configs:
      - targets: [tempo:3200]
