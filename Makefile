# The tasks are in make.py, which also runs where there is no make.
PYTHON ?= python3

.PHONY: demo test slow lint docs wheel oldest install
demo test slow lint docs wheel oldest install:
	@$(PYTHON) make.py $@
