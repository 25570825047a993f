PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The editable install links each file, so it is made again when the list of them changes.
MODULES := $(VENV)/.modules-$(firstword $(shell find symshape ops -name '*.py' -o -path '*/static/*' | sort | cksum))
FLOORS := numpy==1.26.4 onnx==1.19.0 onnxruntime==1.23.0 ml_dtypes==0.5.1 rich==13.0.0
FLOOR_TESTS := tests/cli tests/symbols/test_[adktu]*.py tests/analysis/memory \
	tests/frontends/onnx/test_building.py tests/ops/onnx/test_control.py \
	tests/ops/onnx/test_protos.py tests/ops/numpy/test_agreement.py tests/test_recorded_models.py

.PHONY: demo test test-floors lint bench

demo: $(VENV)/.base
	$(BIN)/symshape infer examples/decoder.onnx
	$(BIN)/python examples/decoder.py

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --dist worksteal

# The oldest versions that we support, put in front of the others. The tests that are left out
# are about torch or the browser, or write their models with what the old onnx lacks.
test-floors: $(VENV)/.test $(VENV)/floors
	PYTHONPATH=$(abspath $(VENV))/floors $(BIN)/pytest -q -n auto $(FLOOR_TESTS) \
		--ignore tests/analysis/memory/test_eager.py --ignore tests/cli/test_view.py \
		-k "not (odd_names or dim_name or stale or onnxtxt or damaged_files or int2)"

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed --write

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(MODULES): | $(BIN)/python
	rm -f $(VENV)/.modules-*
	touch $@

$(VENV)/floors: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ $(FLOORS)

$(VENV)/.base: pyproject.toml $(MODULES)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml $(MODULES)
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
