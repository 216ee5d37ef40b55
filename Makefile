PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint clean

demo: $(VENV)/.product
	$(BIN)/quietscan demo

# The tests start the program hundreds of times, and spend much of theirs waiting on peers.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q cli daemon filters
	$(BIN)/pytest -n 3 --dist worksteal

# mypy does not read setuptools' package-dir, so it is shown the folders under the name they install as.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .typecheck/quietscan
	ln -sf ../../cli ../../daemon ../../filters .typecheck/quietscan/
	cd .typecheck && $(BIN)/mypy --strict --config-file ../pyproject.toml quietscan

clean:
	rm -rf $(VENV) .typecheck build *.egg-info

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.product
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
