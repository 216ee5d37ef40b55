PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint clean

demo: $(VENV)/.product
	$(BIN)/quietscan demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 2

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
