# Each target sets up what it needs. TORCH names the tested release; TORCH=torch takes the newest.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

.PHONY: demo test lint
demo: $(VENV)/.installed
	$(BIN)/python train.py
	$(BIN)/python train.py method=auto

test: $(VENV)/.installed
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@
