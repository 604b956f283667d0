# The version in .python-version has every extra. `make PYTHON=python3.15` takes another.
PINNED := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED) -c '' 2>/dev/null && echo $(PINNED) || echo python3)
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# What to train, as in: make train ARGS="agent=ppo env=cartpole"
ARGS ?= agent=alpha env=doorkey
IDENTIFY := -c 'import os, sys; print(sys.version, os.path.realpath(sys.base_prefix))'

.PHONY: train test lint benchmark always

train: $(VENV)/installed
	$(BIN)/oppg train $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict --package oppg

benchmark: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.commands

# An environment that another Python made is emptied, and so installed again.
$(VENV)/pyvenv.cfg: always
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("oppg needs Python 3.14 or \
	later, but $(PYTHON) is %d.%d. Name another: make PYTHON=python3.14" % sys.version_info[:2])'
	@[ "$$($(BIN)/python $(IDENTIFY) 2>/dev/null)" = "$$($(PYTHON) $(IDENTIFY))" ] \
	|| $(PYTHON) -m venv --clear $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/installed
