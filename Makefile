PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := quality reading metrics auditing training scoring interleaving analysis simulation serving crashes sessions clicks false_alarms scaling

.PHONY: demo test bench pins

demo: .venv/base-installed
	$(BIN)/rankloop demo

test: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

bench: .venv/dev-installed
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

# Needs uv. The base pins follow the dev pins, so that both name the same versions.
# PyTorch's GPU libraries are left to pip, which skips them where it finds a CPU build.
COMPILE := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(COMPILE) pyproject.toml --all-extras --group dev -o requirements/dev.txt
	sed -i -E '/^(nvidia-|cuda-|triton)/d' requirements/dev.txt
	$(COMPILE) pyproject.toml -c requirements/dev.txt -o requirements/base.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%-installed: requirements/%.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r $<
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@
