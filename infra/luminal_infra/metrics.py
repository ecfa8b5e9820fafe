"""What the platform tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)

registry = CollectorRegistry()
ProcessCollector(registry=registry)

http_responses = Counter(
    "luminal_http_responses", "HTTP responses.", ["route", "status"], registry=registry
)
requests = Counter(
    "luminal_requests", "Requests with a receipt.", ["org", "model", "status"], registry=registry
)
request_seconds = Histogram(
    "luminal_request_seconds",
    "Time that answered requests spent in each phase: queue, load, exec.",
    ["device", "phase"],
    buckets=_SECONDS,
    registry=registry,
)
batch_size = Histogram(
    "luminal_batch_size", "Requests per batch.", ["device"], buckets=_SIZES, registry=registry
)
split_batches = Counter(
    "luminal_split_batches", "Batches halved to find a bad input.", ["device"], registry=registry
)
queued_requests = Gauge(
    "luminal_queued_requests", "Requests waiting for an executor.", ["device"], registry=registry
)
streams = Gauge("luminal_streams", "Replies in progress or waiting.", ["device"], registry=registry)
executors = Gauge("luminal_executors", "Executors in the pool.", ["device"], registry=registry)
model_loads = Counter(
    "luminal_model_loads", "Models loaded for batches or warming.", ["device"], registry=registry
)
executor_losses = Counter(
    "luminal_executor_losses", "Executors that died or went silent.", ["device"], registry=registry
)
quarantines = Counter("luminal_quarantines", "Models quarantined.", ["device"], registry=registry)
compile_jobs = Counter(
    "luminal_compile_jobs", "Finished compile jobs.", ["device", "state"], registry=registry
)
