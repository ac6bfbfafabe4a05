# `make demo` and `make test` need only Python 3.11 or later. The network is used only to install.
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

# The transformers that RewardBench pins, beside the same torch.
.venv/transformers-4: | .venv/installed
	$(PIP) --no-deps --target $@ transformers==4.51.3 tokenizers==0.21.4 huggingface_hub==0.36.0

test-slow: setup .venv/transformers-4
	$(OFFLINE) ORDRAY_TRANSFORMERS_4=$(abspath .venv/transformers-4) $(BIN)/pytest -m slow -n 2 --dist loadgroup --no-loadscope-reorder

# Installs and downloads nothing, and needs no Ray. Without .venv it takes $(PYTHON). DEVICE=cpu runs it shrunk.
DEVICE ?= cuda
test-gpu:
	$(OFFLINE) ORDRAY_TEST_DEVICE=$(DEVICE) $(or $(wildcard $(BIN)/python),$(PYTHON)) -m pytest tests/gpu

# ORDRAY_DATA names the folder of public data sets; docs/results.md lists them.
bench: setup
	$(OFFLINE) $(BIN)/python benchmarks/run.py $(ARGS)
