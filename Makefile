# The first that has a tested version. Failing that, a newer one is worth a try.
TESTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python3; do \
	$$python -c '$(TESTED)' 2>/dev/null && break; done; echo $$python)
GPU ?= h100
FUZZ_SECONDS ?= 60
VENV := .venv
INSTALL := $(VENV)/bin/pip install --quiet --constraint constraints.txt
PINS := pyproject.toml constraints.txt

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: demo test lint test-long test-soak test-manual test-install test-cluster test-onnx fuzz bench bench-large gpu-bundle gpu-check check-infra screenshot pins

demo: $(VENV)/.server
	$(VENV)/bin/python examples/demo.py

test: lint
	$(VENV)/bin/pytest --numprocesses 2 --dist loadgroup -rfEs

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

test-long: $(VENV)/.dev
	$(VENV)/bin/pytest -m long

# Mixed traffic for SOAK_MINUTES (20), and then a search for leaks.
test-soak: $(VENV)/.dev
	$(VENV)/bin/pytest -m long --capture no tests/soak

# The shell and Python blocks of the README and docs/, as written, on a platform of their own.
test-manual: $(VENV)/.dev
	$(VENV)/bin/pytest -m long tests/manual

# The main job from a wheel and from a git URL, in new environments. PYTHONS names the interpreters.
test-install: $(VENV)/.dev
	$(VENV)/bin/pytest -m install tests/install

# PostgreSQL, SeaweedFS, Ray nodes and gateways, all on loopback. It needs 8 GB of memory.
test-cluster: $(VENV)/.dev $(VENV)/.servers
	$(VENV)/bin/pytest --postgres tests/infra tests/billing tests/scheduler tests/gateway
	$(VENV)/bin/pytest -m cluster tests/infra tests/cluster

test-onnx: $(VENV)/.dev
	$(VENV)/bin/python -m tests.sdk.importers.onnx.node_suite

# So many seconds for each reader, and for the HTTP API. Name some with FUZZ='gguf api'.
fuzz: $(VENV)/.fuzz
	$(VENV)/bin/python -m tests.fuzz --seconds $(FUZZ_SECONDS) $(FUZZ)

bench: $(VENV)/.bench $(VENV)/.servers
	$(VENV)/bin/python -m tests.benchmarks

# Llama 3 8B with random weights. It needs 24 GB of memory, and 40 GB of disk under TMPDIR.
bench-large: $(VENV)/.dev
	$(VENV)/bin/python -m tests.benchmarks large --budget 0

# Kernels and recipes for weights, in build/gpu-bundle. It takes no GPU to make them.
gpu-bundle: $(VENV)/.dev
	$(VENV)/bin/python -m tests.gpu_check.preparing --gpu $(GPU)

# It installs nothing: that bundle, NumPy, CuPy and PyTorch are all that it needs.
gpu-check:
	PYTHONPATH=executors$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m tests.gpu_check

# It also needs promtool, docker-compose, kubectl and npx on the PATH.
check-infra: $(VENV)/.dev build/validators
	PYTHONPATH=build/validators $(VENV)/bin/pytest tests/infra/validators.py

build/validators: | $(VENV)/bin/pip
	$(INSTALL) --target $@ kubernetes-validate==1.37.0 'grafana-foundation-sdk==1769699998!10.1.0'

# The README's picture of the dashboard. Like the dashboard's tests, it needs Chromium.
screenshot: $(VENV)/.dev
	$(VENV)/bin/python -m tests.dashboard.screenshot

# Pin what is installed. A local version, such as torch's +cpu, differs between machines.
# PyTorch's CUDA build demands older NVIDIA packages, so theirs are only ceilings.
pins:
	$(VENV)/bin/pip freeze --exclude-editable \
		| sed -E 's/\+.*//; s/^(nvidia-cuda-(nvrtc|runtime))==/\1<=/' > constraints.txt

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Luminal needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: $(PINS) | $(VENV)/bin/pip
	@echo 'Installing Luminal into $(VENV).'
	$(INSTALL) --editable '.[server,onnx]'
	@touch $@

# On Linux, PyPI's PyTorch brings gigabytes of CUDA that no test uses. A CPU build is taken wherever
# pip finds one, and TORCH_INDEX names one more place to look.
$(VENV)/.dev: $(PINS) | $(VENV)/bin/pip
	@echo 'Installing what the tests need. To keep that small, see docs/installing.md.'
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps --index-url '$(TORCH_INDEX)' torch)
	$(INSTALL) --editable '.[server,cuda,postgres,dev]'
	@touch $@ $(VENV)/.server

$(VENV)/.fuzz: $(VENV)/.dev
	$(INSTALL) atheris schemathesis
	@touch $@

$(VENV)/.servers: | $(VENV)/bin/pip
	tests/cluster/install-servers $(VENV)/servers
	@touch $@

# Beside NumPy, OpenVINO's only dependency is its telemetry package, and it runs without that.
# llama.cpp is built for this CPU, never taken from a wheel that another machine may have made.
$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --no-deps openvino
	CMAKE_ARGS='-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF' \
		$(INSTALL) --no-cache-dir --no-binary llama-cpp-python llama-cpp-python
	@touch $@
