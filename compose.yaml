# See docs/operate/deploying.md. Every port is published on loopback only.
name: backtrail

x-environment: &environment
  BACKTRAIL_NATS_URL: nats://nats:4222
  BACKTRAIL_NATS_TOKEN: ${BACKTRAIL_NATS_TOKEN:?put a long random value in .env}
  BACKTRAIL_LOG_FORMAT: json
  BACKTRAIL_ALERT_WEBHOOK: ${BACKTRAIL_ALERT_WEBHOOK:-}
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
  OTEL_METRICS_EXPORTER: none # Prometheus scrapes the workers

x-service: &service
  restart: unless-stopped
  logging:
    driver: local

x-backtrail: &backtrail
  <<: *service
  build: .
  init: true
  env_file:
    - path: app.env
      required: false
  volumes:
    - ${BACKTRAIL_APP_DIR:-./examples}:/app:ro
    - home:/var/lib/backtrail
  depends_on:
    nats:
      condition: service_healthy

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 5
  start_period: 30s

services:
  nats:
    <<: *service
    image: nats:2.10.27-alpine
    command: [--config, /etc/nats/backtrail.conf]
    environment:
      # Quoted twice, or NATS would read a token that starts with a digit as a number.
      NATS_TOKEN: '"${BACKTRAIL_NATS_TOKEN:?put a long random value in .env}"'
    ports: ["127.0.0.1:4222:4222"]
    volumes:
      - ./observability/deploy/nats.conf:/etc/nats/backtrail.conf:ro
      - nats:/data
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]

  worker:
    <<: *backtrail
    command: [backtrail, worker, "${BACKTRAIL_APP:-trip_booking.py:booker}"]
    environment:
      <<: *environment
      BACKTRAIL_METRICS_HOST: 0.0.0.0
      BACKTRAIL_METRICS_PORT: "9464"
    stop_grace_period: 2m # a write that is cut short is left in doubt
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464')"]

  console:
    <<: *backtrail
    command:
      - backtrail
      - serve
      - ${BACKTRAIL_APP:-trip_booking.py:booker}
      - --host=0.0.0.0
      - --port=8700
      - --pins=/var/lib/backtrail/pinned
    environment:
      <<: *environment
      BACKTRAIL_CONSOLE_TOKEN: ${BACKTRAIL_CONSOLE_TOKEN:?put a long random value in .env}
    ports: ["127.0.0.1:8700:8700"]
    healthcheck:
      <<: *probe
      test:
        [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8700/healthz')"]

  collector:
    <<: *service
    build:
      # The collector's image has no program that could ask it how it is.
      dockerfile_inline: |
        FROM otel/opentelemetry-collector-contrib:0.123.0
        COPY --from=busybox:1.37.0-musl /bin/busybox /bin/wget
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes:
      - ./observability/deploy/collector.yaml:/etc/otelcol-contrib/config.yaml:ro
    healthcheck:
      <<: *probe
      test: [CMD, /bin/wget, -qO-, "http://127.0.0.1:13133"]

  tempo:
    <<: *service
    image: grafana/tempo:2.7.2
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./observability/deploy/tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:3200/ready"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.3.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./observability/deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put a long random value in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./observability/deploy/grafana/sources.yaml:/etc/grafana/provisioning/datasources/backtrail.yaml:ro
      - ./observability/deploy/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/backtrail.yaml:ro
      - ./observability/deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]

volumes:
  nats:
  home:
  tempo:
  prometheus:
  grafana:
