PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# What to train, as in: make train ARGS="agent=ppo env=cartpole"
ARGS ?= agent=alpha env=doorkey

.PHONY: train test lint benchmark

train: .venv/installed
	$(BIN)/oppg train $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict --package oppg

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.commands

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
