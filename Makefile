PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# More than a small machine has cores, since many tests wait on real time.
WORKERS ?= 4

# Temporal's sandbox imports a workflow's module for every run, and would recompile it each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all lint docs bench seeds stress twins

demo: $(INSTALLED)
	$(BIN)/tenantkit demo

test: $(INSTALLED)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "not slow" $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m slow $(ARGS)

test-all: $(INSTALLED)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal --durations 25 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

seeds: $(INSTALLED)
	$(BIN)/python -m benchmarks.seeds $(ARGS)

twins: $(INSTALLED)
	$(BIN)/python -m benchmarks.twins $(ARGS)

stress: $(INSTALLED)
	$(BIN)/python -m benchmarks.stress $(ARGS)

$(INSTALLED): pyproject.toml ci/constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint ci/constraints.txt --editable ".[dev]"
	touch $@
