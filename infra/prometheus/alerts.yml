# docs/operations.md says what to do about each.
groups:
  - name: luminal
    rules:
      - alert: LuminalUnreachable
        expr: absent(up{job="luminal"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers Prometheus.

      - alert: LuminalGatewayDown
        expr: up{job="luminal"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gateway {{ $labels.instance }} does not answer Prometheus.

      - alert: LuminalGatewayBusy
        expr: rate(process_cpu_seconds_total{job="luminal"}[5m]) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gateway {{ $labels.instance }} has nearly used up its one core.

      # Probes and scrapes are left out, or they would drown the few requests of a quiet platform.
      - record: luminal:responses:rate5m
        expr: >-
          sum by (status) (rate(luminal_http_responses_total{
            route!~"/health|/ready|/metrics|/v2/health/live|/v2/health/ready"}[5m]))

      - alert: LuminalServerErrors
        expr: sum(luminal:responses:rate5m{status=~"5.."}) / sum(luminal:responses:rate5m) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a server error."

      - alert: LuminalRequestsRefused
        expr: sum(luminal:responses:rate5m{status="429"}) / sum(luminal:responses:rate5m) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 429."

      # An empty pool is normal while nobody waits, and for as long as a machine takes to start.
      - alert: LuminalNoExecutor
        expr: >-
          max by (device) (luminal_executors) == 0 and (
            sum by (device) (max_over_time(luminal_queued_requests[2m])) > 0
            or sum by (device) (max_over_time(luminal_streams[2m])) > 0)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Requests wait for {{ $labels.device }}, which has no executor.

      - alert: LuminalSlowQueue
        expr: >-
          histogram_quantile(0.99,
            sum by (device, le) (rate(luminal_request_seconds_bucket{phase="queue"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests queue for more than a second on {{ $labels.device }}.

      - alert: LuminalModelsThrash
        expr: >-
          sum by (device) (rate(luminal_model_loads_total[10m])) > 0.1
          and sum by (device) (rate(luminal_model_loads_total[10m]))
            > 0.2 * sum by (device) (rate(luminal_request_seconds_count{phase="exec"}[10m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the requests on {{ $labels.device }} load their model first.

      - alert: LuminalExecutorsDying
        expr: max by (device) (increase(luminal_executor_losses_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Executors of {{ $labels.device }} keep being lost.

      # A counter is born at 1, which increase() cannot see.
      - alert: LuminalModelQuarantined
        expr: >-
          sum by (device) (
            increase(luminal_quarantines_total[15m]) > 0
            or (luminal_quarantines_total unless last_over_time(luminal_quarantines_total[1h] offset 15m))
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A model crashed or hung executors of {{ $labels.device }}, and is quarantined.

      - alert: LuminalCompilesFailing
        expr: >-
          sum by (device) (increase(luminal_compile_jobs_total{state="failed"}[1h])) > 2.5
          unless sum by (device) (increase(luminal_compile_jobs_total{state="succeeded"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: For an hour every compile for {{ $labels.device }} has failed.
