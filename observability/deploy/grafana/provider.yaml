apiVersion: 1
providers:
  - name: Backtrail
    folder: Backtrail
    type: file
    options:
      path: /etc/grafana/dashboards
