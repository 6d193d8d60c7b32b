# Every target first builds .venv, with the plugin, its tools and WordNet.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: setup demo test lint

setup: .venv/ready

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check '$(TORCH)' --editable '.[dev]'
	scripts/install-wordnet .venv
	touch $@

# The options are spelled out so that the committed baselines apply on any machine, in CI too.
demo: setup
	$(BIN)/pytest suites/rte.yaml suites/samsum.yaml --nash-model=google/flan-t5-small \
		--nash-method=adaptive --sparsity=0.6 --nash-runtime=native \
		--nash-data=sample --nash-device=cpu --no-nash-strict --nash-report=nash-report

test: setup
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
