# Every target first builds .venv, with the plugin, its tools and WordNet.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: setup demo picture test test-lowest lint

setup: .venv/ready

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check '$(TORCH)' --editable '.[dev]'
	scripts/install-wordnet .venv
	touch $@

demo: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/demo

# The README's picture.
picture: demo
	scripts/report-picture

# Without bytecode, each of the tests' child processes would compile the package again.
test: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONDONTWRITEBYTECODE= \
		$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal --durations=10

# The tests again, with the lowest release of each dependency that pyproject.toml allows. torch stays as it is above.
test-lowest: setup
	$(PYTHON) -m venv --clear .venv-lowest
	$(BIN)/python scripts/lowest-versions > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --disable-pip-version-check --constraint .venv-lowest/constraints.txt \
		'$(TORCH)' --editable '.[dev]'
	scripts/install-wordnet .venv-lowest
	.venv-lowest/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
