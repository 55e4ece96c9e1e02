# The tasks are in make.py, which also runs where there is no make.
PYTHON ?= python3

.PHONY: demo test lint docs wheel install
demo test lint docs wheel install:
	@$(PYTHON) make.py $@
