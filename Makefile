PYTHON ?= python3
GPU ?= h100
VENV := .venv
INSTALL := $(VENV)/bin/pip install --quiet --constraint constraints.txt
PINS := pyproject.toml constraints.txt

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: demo test lint test-long test-onnx bench bench-large gpu-bundle gpu-check pins

demo: $(VENV)/.server
	$(VENV)/bin/python examples/demo.py

test: lint
	$(VENV)/bin/pytest --numprocesses 2 --dist loadgroup

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

test-long: $(VENV)/.dev
	$(VENV)/bin/pytest -m long

test-onnx: $(VENV)/.dev
	$(VENV)/bin/python -m tests.sdk.importers.onnx.node_suite

bench: $(VENV)/.bench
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

# Pin what is installed. A local version, such as torch's +cpu, differs between machines.
pins:
	$(VENV)/bin/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Luminal needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: $(PINS) | $(VENV)/bin/pip
	$(INSTALL) --editable '.[server,onnx]'
	@touch $@

$(VENV)/.dev: $(PINS) | $(VENV)/bin/pip
	$(INSTALL) --editable '.[server,cuda,postgres,dev]'
	@touch $@ $(VENV)/.server

# Beside NumPy, OpenVINO's only dependency is its telemetry package, and it runs without that.
# llama.cpp is built for this CPU, never taken from a wheel that another machine may have made.
$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --no-deps openvino
	CMAKE_ARGS='-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF' \
		$(INSTALL) --no-cache-dir --no-binary llama-cpp-python llama-cpp-python
	@touch $@
