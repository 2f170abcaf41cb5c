PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# The quick tests spend their time on compiling, not on running.
SHORT_COMPILES := XLA_FLAGS=--xla_backend_optimization_level=0

.PHONY: demo test test-all lint benchmark

demo: .venv/.product
	$(BIN)/udop demo
	@echo "(First put udop on your path: source .venv/bin/activate)"

test: .venv/.tools
	$(SHORT_COMPILES) $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: test
	$(BIN)/pytest -m slow

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.tools
	$(BIN)/python tools/benchmark.py --funsd $(FUNSD)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[beam,test,lint]"
	touch $@ .venv/.product
