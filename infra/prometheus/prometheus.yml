global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard know the gateways by this job's name.
  - job_name: luminal
    scheme: https
    metrics_path: /metrics
    authorization: {credentials_file: /run/secrets/operator_key}
    tls_config: {ca_file: /run/secrets/certificate, server_name: localhost}
    static_configs:
      - targets: ["gateway-1:8443", "gateway-2:8443"]
