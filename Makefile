PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint bundle clean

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

# For a server with no network. The wheels suit this machine's Python and architecture, and a glibc as new as its own.
bundle:
	rm -rf build
	$(PYTHON) -m venv build/pip
	build/pip/bin/pip wheel --quiet --wheel-dir build/wheels . pip
	$(PYTHON) bundle/pack.py build/wheels dist

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.product
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
