PYTHON ?= python3
MODELS ?= gpt2-small gpt2-medium gpt2-large gpt2-xl

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
comma := ,
space := $() $()
listed = $(subst $(space),$(comma),$(strip $(subst $(comma),$(space),$(1))))
# Only what was asked for is passed on: a setting that is typed counts as chosen, and wins over an experiment.
setting = $(if $(2),$(1)=$(call listed,$(2)))
SHARED = $(call setting,device,$(DEVICE)) $(call setting,format,$(FORMAT))

# ARGS goes to the shell as typed: make must not expand a $ in a prompt.
unexport ARGS

.PHONY: convert convert-all test bench
.SILENT:

convert: .venv/runtime
	$(BIN)/python -m convert $(call setting,model,$(MODEL)) $(call setting,dtype,$(DTYPE)) $(SHARED) $(value ARGS)

convert-all: .venv/runtime
	$(BIN)/python -m convert -m $(call setting,model,$(MODELS)) $(call setting,dtype,$(DTYPES)) $(SHARED) $(value ARGS)

test: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m pytest $(value ARGS)

bench: .venv/tools
	$(BIN)/python -m tests.benchmarks $(value ARGS)

.venv/runtime: pyproject.toml constraints.txt
	echo "Installing into .venv" >&2
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable . >&2
	touch $@

# The book's package asks for TensorFlow, JupyterLab and Python 3.13.0 at most; its model classes need none of that.
.venv/tools: .venv/runtime
	$(INSTALL) --editable '.[test]' >&2
	$(INSTALL) --no-deps --ignore-requires-python llms-from-scratch >&2
	touch $@
