PYTHON ?= python3
MODELS ?= gpt2-small gpt2-medium gpt2-large gpt2-xl

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 15))
TOO_OLD = Python 3.15 or newer is needed, and $(PYTHON) is $$($(PYTHON) --version 2>&1). Name another: make PYTHON=python3.15
comma := ,
space := $() $()
listed = $(subst $(space),$(comma),$(strip $(subst $(comma),$(space),$(1))))
# Only what was asked for is passed on: a setting that is typed counts as chosen, and wins over an experiment.
setting = $(if $(2),$(1)=$(call listed,$(2)))
SHARED = $(call setting,device,$(DEVICE)) $(call setting,format,$(FORMAT))

# ARGS goes to the shell as typed: make must not expand a $ in a prompt.
unexport ARGS

.PHONY: convert convert-all lint test test-quick bench
.SILENT:

convert: .venv/runtime
	$(BIN)/python -m convert $(call setting,model,$(MODEL)) $(call setting,dtype,$(DTYPE)) $(SHARED) $(value ARGS)

convert-all: .venv/runtime
	$(BIN)/python -m convert -m $(call setting,model,$(MODELS)) $(call setting,dtype,$(DTYPES)) $(SHARED) $(value ARGS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: lint
	$(PYTEST) $(value ARGS)

test-quick: lint
	$(PYTEST) --quick $(value ARGS)

bench: .venv/tools
	$(BIN)/python -m tests.benchmarks $(value ARGS)

# A .venv that an old Python made, or that never got its pip, is made again.
.venv/runtime: pyproject.toml constraints.txt
	$(BIN)/python -c 'import pip; $(NEW_ENOUGH)' 2>/dev/null || { \
		$(PYTHON) -c '$(NEW_ENOUGH)' || { echo "$(TOO_OLD)" >&2; exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	echo "Installing into .venv" >&2
	$(INSTALL) --editable . >&2
	touch $@

# The books' packages ask for TensorFlow, JupyterLab and Python 3.13.0 at most; their model classes need none of that.
.venv/tools: .venv/runtime
	$(INSTALL) --editable '.[test]' >&2
	$(INSTALL) --no-deps --ignore-requires-python llms-from-scratch reasoning-from-scratch >&2
	touch $@
