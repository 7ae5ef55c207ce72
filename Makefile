PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find loader transforms workers -name '*.py'))
# mypy needs the strict kind of editable install, which links each file. So a new file needs a new install.
INSTALLED := $(VENV)/installed-$(firstword $(shell echo $(CURDIR) $(EXTRAS) $(SOURCES) | cksum))

.PHONY: install demo test lint

install: $(INSTALLED)

demo: install
	$(BIN)/python examples/demo.py

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p runflat

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]' --config-settings editable_mode=strict
	rm -f $(VENV)/installed-*
	touch $@
