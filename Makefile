PYTHON ?= python3
BIN := .venv/bin
CORPUS ?= data/tinyshakespeare.txt
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test test-browser test-gpu lint docs bench bench-wide

run: .venv/.installed
	$(BIN)/gpt train configs/quickstart.yaml
	@echo "Run '. $(BIN)/activate' first, to put these on your PATH. Then try: gpt train my.txt"

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-browser: .venv/.dev .venv/.runtime
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile tests/browser/test_*.py

test-gpu: .venv/.dev
	$(BIN)/pytest -m cuda -rs

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed
	$(BIN)/python docs/write_config_reference.py

bench: .venv/.dev
	$(BIN)/python -m benchmarks.headline --corpus $(CORPUS) $(if $(NANOGPT),--nanogpt $(NANOGPT)) \
		$(if $(LLAMA2C),--llama2c $(LLAMA2C)) $(ARGS)

bench-wide: .venv/.dev
	$(BIN)/python -m benchmarks.wide $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev]"
	touch $@ .venv/.installed

# The exported page is tested with the version of ONNX Runtime Web that it asks the CDN for.
.venv/.runtime: gpt_cli/inference/export/web_runtime.py | .venv/.dev
	npm install --silent --no-save --ignore-scripts --prefix .venv \
		$$($(BIN)/python -c "from gpt_cli.inference.export.web_runtime import PACKAGE; print(PACKAGE)")
	touch $@
