# `make demo`, `make ui` and `make test` do all their own set-up, in a virtual environment under $(VENV).
# They need Python 3.11 or newer and a C++17 compiler.

PYTHON ?= python3
VENV ?= .venv
# Further packages for the tests, such as peers to compare with: make test ALSO="torch jax"
ALSO ?=
PYTEST_FLAGS ?= --numprocesses=auto --maxprocesses=4 --dist=worksteal

BIN := $(VENV)/bin
BUILD_INPUTS := setup.cfg setup.py pyproject.toml \
	$(wildcard backends/*.h backends/*/*.h backends/*/*.cpp)
CXX_SOURCES := $(wildcard $(foreach kind,h cpp cu cuh,backends/*.$(kind) backends/*/*.$(kind) tests/*/*.$(kind)))

.PHONY: demo ui test sanitize fuzz wheel lint format clean

demo: $(VENV)/.installed
	$(BIN)/april-bp train digits --out runs/demo --overwrite

# For another folder or port: make ui UI_FLAGS="~/data --port 9000"
ui: $(VENV)/.installed-ui
	$(BIN)/april-bp ui $(UI_FLAGS)

# OpenBLAS's idle threads would spin on the cores of the other test processes.
test: lint
	$(if $(ALSO),$(BIN)/python -m pip install --quiet $(ALSO))
	OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/python -m pytest -ra $(PYTEST_FLAGS)

# Takes several minutes. With clang, aarch64-linux-gnu-g++ and QEMU it also checks those builds.
sanitize: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -ra $(PYTEST_FLAGS) -m sanitize tests/backends/test_native.py tests/spiking

# A minute for each parser. For one alone: make fuzz FUZZ_FLAGS="--seconds 600 delimited"
fuzz: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python -m fuzz $(FUZZ_FLAGS)

# For Linux with this machine's processor, Python version and glibc, or a later glibc.
wheel: | $(BIN)/python
	$(BIN)/python -m pip install --quiet build auditwheel patchelf
	rm -rf build/wheel
	APRIL_BP_WERROR=1 $(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/*.whl

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p april_bp
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CXX_SOURCES)

clean:
	rm -rf build dist *.egg-info backends/*/*.so $(VENV)/.installed*

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-ui: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[ui]"
	touch $@ $(VENV)/.installed

$(VENV)/.installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	APRIL_BP_WERROR=1 $(BIN)/python -m pip install --quiet --editable ".[dev,mkl]"
	touch $@ $(VENV)/.installed $(VENV)/.installed-ui
