PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test install

demo: $(INSTALLED)
	$(BIN)/shapefill complete examples/mug-scan.ply -o demo/mug.stl --report demo/mug.png --overwrite

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy --num-workers 2
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install torch==2.16.0 --editable ".[all,dev]"
	touch $@
