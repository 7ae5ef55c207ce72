PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
PEERS ?= .venv-peers
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find loader transforms workers -name '*.py' -o -name '*.html'))
# mypy needs the strict kind of editable install, which links each file. So a new file needs a new install.
INSTALLED := $(VENV)/installed-$(firstword $(shell echo $(CURDIR) $(EXTRAS) $(SOURCES) | cksum))
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile
# These import JAX, Paddle and Ray, which makes each later fork slow, so they run in processes of their own.
FRAMEWORK_TESTS := tests/loader/interop tests/test_docs.py

.PHONY: install demo test lint peers

install: $(INSTALLED)

demo: install
	$(BIN)/python examples/demo.py

test: install
ifdef SLOW
	$(PYTEST) $(FRAMEWORK_TESTS:%=--ignore %)
	$(PYTEST) $(FRAMEWORK_TESTS)
else
	$(PYTEST) -m 'not slow'
endif

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p runflat

# The benchmarks' peers take gigabytes, so they stay out of the project's environment.
# Wheels only: DALI's source packages are stubs that fail to build. TensorLayerX would bring a second cv2.
peers:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --only-binary :all: --editable '.[remote]' --requirement benchmarks/peers.txt
	$(PEERS)/bin/python -m pip install --no-deps tensorlayerx

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]' --config-settings editable_mode=strict
	$(BIN)/python -m runflat.transforms.kernels
	rm -f $(VENV)/installed-*
	touch $@
