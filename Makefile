# Each target sets up .venv with what it needs.
PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin

.PHONY: demo setup test verify lint bench clean

demo: .venv/has-all
	$(BIN)/convloom demo

setup: .venv/has-all

# Each worker gets one BLAS thread, since the workers already fill the cores.
test: .venv/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS)

# The slow checks of the gateware as well as the quick ones.
verify: .venv/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS) -m 'slow or not slow' tests/verification

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-test
	$(BIN)/python benchmarks/run.py

clean:
	rm -rf .venv build dist src/*.egg-info .*_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "convloom needs Python 3.10 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# A stamp for each extra of pyproject.toml.
.venv/has-%: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[all,$*]'
	@touch $@
