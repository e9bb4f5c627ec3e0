PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# uv installs the large packages several times faster than pip, but does not compile them.
UV_INSTALL := $(BIN)/uv pip install --python $(BIN)/python --editable
unexport PYTHONDONTWRITEBYTECODE

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
TORCH_PATHS := tests/training tests/test_tensors.py $(shell find tests -name 'test_train*.py' ! -path 'tests/training/*')
TORCHRUN_TEST := tests/cli/test_batches.py::test_under_torchrun_one_ranks_failure_does_not_stop_the_other

.PHONY: demo test test-inference test-torch lint install

demo: .venv/.plain
	$(BIN)/shapefill complete examples/mug-scan.ply -o demo/mug.stl --report demo/mug.png --overwrite

# In a new .venv, the inference tests run before torch is installed.
test: test-inference
	$(MAKE) --jobs 2 --output-sync lint test-torch

test-inference: .venv/.dev
	$(PYTEST) $(addprefix --ignore=,$(TORCH_PATHS)) --deselect $(TORCHRUN_TEST)

test-torch: .venv/.train
	$(PYTEST) $(TORCH_PATHS) $(TORCHRUN_TEST)

lint: .venv/.train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

install: .venv/.train
	$(UV_INSTALL) . --compile-bytecode

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install uv
	$(UV_INSTALL) ".[las,e57,vtk,exr,dev]"
	touch $@

.venv/.train: .venv/.dev
	$(UV_INSTALL) ".[all]" torch==2.16.0
	touch $@
