PYTHON ?= python3
BIN := .venv/bin
# In file order, since slow files of few tests would otherwise start last.
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# What every change can break, without the tests that start processes or train each method.
QUICK := tests/slides tests/ops/test_learn.py tests/ops/test_questions.py tests/ops/test_check.py \
	tests/store/test_store.py tests/cli/test_cli.py tests/methods/test_panel_*.py tests/data \
	tests/methods/test_equations.py tests/scoring tests/test_docs.py

.PHONY: install demo test test-quick test-lowest lint docs

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/histocl demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

test-quick: install
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) $(QUICK)

# Each library that pyproject.toml names, at the lowest version that it allows.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install uv
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/uv pip install --compile-bytecode --python .venv-lowest --constraint .venv-lowest/lowest.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 .venv-lowest/bin/$(PYTEST)

docs: install
	$(BIN)/python docs/generate.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
