# For `promtool test rules`: each alert fires on its trouble, and not on what only looks like it.
rule_files: [../../infra/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: one gateway goes, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="luminal", instance="a"}', values: 0x20}
      - {series: 'up{job="luminal", instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: LuminalGatewayDown}
      - {eval_time: 10m, alertname: LuminalUnreachable}
      - eval_time: 10m
        alertname: LuminalGatewayDown
        exp_alerts:
          - exp_labels: {severity: warning, job: luminal, instance: a}
            exp_annotations: {summary: The gateway a does not answer Prometheus.}
      - eval_time: 14m
        alertname: LuminalUnreachable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No gateway answers Prometheus.}

  - name: one gateway uses 90% of a core, and one 50%
    interval: 1m
    input_series:
      - {series: 'process_cpu_seconds_total{job="luminal", instance="a"}', values: 0+54x30}
      - {series: 'process_cpu_seconds_total{job="luminal", instance="b"}', values: 0+30x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: LuminalGatewayBusy
        exp_alerts:
          - exp_labels: {severity: warning, job: luminal, instance: a}
            exp_annotations: {summary: The gateway a has nearly used up its one core.}

  - name: probes do not hide failing requests
    interval: 1m
    input_series:
      - {series: 'luminal_http_responses_total{route="/health", status="200"}', values: 0+999x30}
      - {series: 'luminal_http_responses_total{route="/v1/embeddings", status="200"}', values: 0+7x30}
      - {series: 'luminal_http_responses_total{route="/v1/embeddings", status="429"}', values: 0+2x30}
      - {series: 'luminal_http_responses_total{route="", status="503"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: LuminalServerErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 10% of requests get a server error.}
      - eval_time: 20m
        alertname: LuminalRequestsRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 20% of requests get a 429.}

  - name: failing probes and users' mistakes are not server errors
    interval: 1m
    input_series:
      - {series: 'luminal_http_responses_total{route="/ready", status="503"}', values: 0+12x30}
      - {series: 'luminal_http_responses_total{route="/v1/embeddings", status="400"}', values: 0+9x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: LuminalServerErrors}
      - {eval_time: 20m, alertname: LuminalRequestsRefused}

  - name: an empty pool matters only while batches or streams wait for it
    interval: 1m
    input_series:
      - {series: 'luminal_executors{device="cpu"}', values: 1x20}
      - {series: 'luminal_queued_requests{device="cpu"}', values: 5x20}
      - {series: 'luminal_executors{device="t4"}', values: 0x20}
      - {series: 'luminal_queued_requests{device="t4"}', values: 0x20}
      - {series: 'luminal_executors{device="l4"}', values: 0x20}
      - {series: 'luminal_queued_requests{device="l4"}', values: 3x5 0 3x15}
      - {series: 'luminal_executors{device="h100"}', values: 0x20}
      - {series: 'luminal_streams{device="h100"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: LuminalNoExecutor}
      - eval_time: 12m
        alertname: LuminalNoExecutor
        exp_alerts:
          - exp_labels: {severity: critical, device: l4}
            exp_annotations: {summary: "Requests wait for l4, which has no executor."}
          - exp_labels: {severity: critical, device: h100}
            exp_annotations: {summary: "Requests wait for h100, which has no executor."}

  - name: a long wait is slow, and a long execution is not
    interval: 1m
    input_series:
      - {series: 'luminal_request_seconds_bucket{device="cpu", phase="queue", le="1.0"}', values: 0+95x30}
      - {series: 'luminal_request_seconds_bucket{device="cpu", phase="queue", le="2.5"}', values: 0+100x30}
      - {series: 'luminal_request_seconds_bucket{device="cpu", phase="queue", le="+Inf"}', values: 0+100x30}
      - {series: 'luminal_request_seconds_bucket{device="l4", phase="exec", le="2.5"}', values: 0x30}
      - {series: 'luminal_request_seconds_bucket{device="l4", phase="exec", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: LuminalSlowQueue
        exp_alerts:
          - exp_labels: {severity: warning, device: cpu}
            exp_annotations: {summary: Over 1% of requests queue for more than a second on cpu.}

  - name: loads matter when they are many, and a large share
    interval: 1m
    input_series:
      - {series: 'luminal_model_loads_total{device="cpu"}', values: 0+30x50}
      - {series: 'luminal_request_seconds_count{device="cpu", phase="exec"}', values: 0+60x50}
      - {series: 'luminal_model_loads_total{device="l4"}', values: 0+30x50}
      - {series: 'luminal_request_seconds_count{device="l4", phase="exec"}', values: 0+6000x50}
      - {series: 'luminal_model_loads_total{device="t4"}', values: 0+1x50}
      - {series: 'luminal_request_seconds_count{device="t4", phase="exec"}', values: 0+1x50}
    alert_rule_test:
      - eval_time: 45m
        alertname: LuminalModelsThrash
        exp_alerts:
          - exp_labels: {severity: warning, device: cpu}
            exp_annotations: {summary: Over a fifth of the requests on cpu load their model first.}

  - name: one loss that three gateways saw is one loss
    interval: 1m
    input_series:
      - {series: 'luminal_executor_losses_total{device="l4", instance="a"}', values: 0x10 1x10}
      - {series: 'luminal_executor_losses_total{device="l4", instance="b"}', values: 0x10 1x10}
      - {series: 'luminal_executor_losses_total{device="l4", instance="c"}', values: 0x10 1x10}
      - {series: 'luminal_executor_losses_total{device="cpu", instance="a"}', values: 0x10 1 2 3x10}
    alert_rule_test:
      - eval_time: 16m
        alertname: LuminalExecutorsDying
        exp_alerts:
          - exp_labels: {severity: warning, device: cpu}
            exp_annotations: {summary: Executors of cpu keep being lost.}

  - name: the first quarantine and the second each alert for a while
    interval: 1m
    input_series:
      - {series: 'luminal_quarantines_total{device="cpu"}', values: _x10 1x30 2x10}
      - {series: 'luminal_quarantines_total{device="l4"}', values: 0x50}
    alert_rule_test:
      - eval_time: 12m
        alertname: LuminalModelQuarantined
        exp_alerts: &quarantined
          - exp_labels: {severity: warning, device: cpu}
            exp_annotations: {summary: "A model crashed or hung executors of cpu, and is quarantined."}
      - {eval_time: 35m, alertname: LuminalModelQuarantined}
      - {eval_time: 45m, alertname: LuminalModelQuarantined, exp_alerts: *quarantined}

  - name: failures beside successes are users' own
    interval: 10m
    input_series:
      - {series: 'luminal_compile_jobs_total{device="l4", state="failed"}', values: 0+1x7}
      - {series: 'luminal_compile_jobs_total{device="cpu", state="failed"}', values: 0+1x7}
      - {series: 'luminal_compile_jobs_total{device="cpu", state="succeeded"}', values: 0+1x7}
    alert_rule_test:
      - eval_time: 1h
        alertname: LuminalCompilesFailing
        exp_alerts:
          - exp_labels: {severity: warning, device: l4}
            exp_annotations: {summary: For an hour every compile for l4 has failed.}
