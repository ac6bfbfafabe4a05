# `make demo` and `make test` need only Python 3.11 or later. The network is used by `make setup` alone.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile
OFFLINE := HF_HUB_OFFLINE=1

.PHONY: setup demo lint test test-cluster test-slow test-gpu bench

setup: .venv/installed
	@$(BIN)/python scripts/fetch_models.py

.venv/installed: pyproject.toml constraints.txt tests/peers.txt
	$(PYTHON) -m venv .venv
	$(PIP) -c constraints.txt torch
	$(PIP) --no-warn-conflicts -c constraints.txt -e '.[dev]'
	$(PIP) --no-deps -r tests/peers.txt
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true  # on all cores, unlike pip; some files are not Python 3
	touch $@

DEMO_OUTPUT ?= runs/demo
demo: setup
	$(OFFLINE) $(BIN)/ordray demo output=$(DEMO_OUTPUT)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: setup
	$(OFFLINE) $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

test-cluster: setup
	$(OFFLINE) $(BIN)/pytest -m "cluster and not slow" -n 2 --dist loadgroup --no-loadscope-reorder --durations=10

test-slow: setup
	$(OFFLINE) $(BIN)/pytest -m slow -n 2 --dist loadgroup --no-loadscope-reorder

# Installs and downloads nothing, and needs no Ray. Without .venv it takes $(PYTHON). DEVICE=cpu runs it shrunk.
DEVICE ?= cuda
test-gpu:
	$(OFFLINE) ORDRAY_TEST_DEVICE=$(DEVICE) $(or $(wildcard $(BIN)/python),$(PYTHON)) -m pytest tests/gpu

# ORDRAY_DATA names the folder of public data sets; docs/performance.md lists them.
bench: setup
	$(OFFLINE) $(BIN)/python benchmarks/run.py $(ARGS)
