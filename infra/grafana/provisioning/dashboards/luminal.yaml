apiVersion: 1
providers:
  - {name: luminal, type: file, options: {path: /etc/grafana/dashboards}}
