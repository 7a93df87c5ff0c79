PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := train,serve,dev$(shell nvidia-smi -L >/dev/null 2>&1 && echo ,cuda)

PUBLIC_API := $(addprefix slan_runtime/,__init__.py model.py streaming/patient.py ward/ward.py)

.PHONY: demo test lint javascript install

demo: install
	$(BIN)/slan demo

test: install
	$(BIN)/pytest -p support.without_torch tests/runtime --doctest-modules $(PUBLIC_API)
	$(BIN)/pytest --ignore tests/runtime

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

javascript:
	npm install --silent --prefix build/js onnxruntime-web@1.31.1
	cp examples/step.mjs build/js
	node build/js/step.mjs slan_runtime/models/physionet2012.onnx

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
