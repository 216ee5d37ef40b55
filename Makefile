PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint clean

demo: $(VENV)/.product
	$(BIN)/quietscan demo

# The tests start the program hundreds of times, and spend much of theirs waiting on peers.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q cli daemon filters
	$(BIN)/pytest -n 4 --dist worksteal

# Checkers do not read setuptools' package-dir, so .imports shows them the folders under the name they install as.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .imports && $(BIN)/lint-imports --no-cache ../pyproject.toml
	cd .imports && $(BIN)/mypy --strict --config-file ../pyproject.toml quietscan

clean:
	rm -rf $(VENV) build *.egg-info

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.product
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
