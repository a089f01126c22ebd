# Each target sets up .venv with what it needs.
PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
COMMA := ,

.PHONY: demo setup test verify lint bench check-install clean

demo: .venv/has-all
	$(BIN)/convloom demo

setup: .venv/has-all

# Each worker gets one BLAS thread, since the workers already fill the cores.
test: .venv/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS) -rfEs

# The slow checks of the gateware and of its resource estimate, as well as the quick ones. Then
# every other slow test.
verify: export CONVLOOM_ARMHF ?= $(CURDIR)/.venv/armhf
verify: export CONVLOOM_ZYNQ ?= $(CURDIR)/.venv/zynq
verify: export CONVLOOM_WINDOWS ?= $(CURDIR)/.venv/windows
verify: .venv/has-test
	.ci/armhf-python "$$CONVLOOM_ARMHF"
	JOBS=$(JOBS) .ci/zynq-linux "$$CONVLOOM_ZYNQ"
	.ci/windows-python "$$CONVLOOM_WINDOWS"
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS) -m 'slow or not slow' tests/verification tests/explore
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS) -m slow --ignore tests/verification --ignore tests/explore

# mypy needs PyTorch's types.
lint: .venv/has-lint .venv/has-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-test
	$(BIN)/python benchmarks/run.py

# Installs the last commit from a wheel, the sdist and a git URL, and runs the demo in each.
check-install:
	PYTHON=$(PYTHON) .ci/check-install

clean:
	rm -rf .venv build dist src/*.egg-info .*_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "convloom needs Python 3.10 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# A stamp for each extra of pyproject.toml.
.venv/has-%: pyproject.toml setup.py | $(BIN)/pip
	@echo 'Installing into .venv. The first time, this takes some minutes.'
	$(BIN)/pip install --quiet --editable '.[all$(if $(filter-out all,$*),$(COMMA)$*)]'
	@touch $@
