# The tasks are in make.py, which also runs where there is no make.
PYTHON ?= python3

.PHONY: demo test slow gpu lint docs wheel small oldest install
demo test slow gpu lint docs wheel small oldest install:
	@$(PYTHON) make.py $@
