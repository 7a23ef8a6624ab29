PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test format bench-ops

install: $(READY)

$(READY): requirements.txt pyproject.toml setup.py
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("rsdet needs Python 3.11 or newer: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]'
	@# Whatever order pip chose, the build of OpenCV that needs no libGL ends up on top.
	$(BIN)/pip install --force-reinstall --no-deps "$$($(BIN)/pip freeze | grep '^opencv-contrib-python-headless==')"
	touch $@

demo: $(READY)
	$(BIN)/rsdet demo

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

.peers/mmcv/.ready:
	micromamba create -y -p $(CURDIR)/.peers/mmcv -c conda-forge python=3.11 pip 'mmcv=2.2.0=cpu*'
	.peers/mmcv/bin/python -m pip install --no-deps opencv-python-headless
	touch $@

bench-ops: $(READY) .peers/mmcv/.ready
	$(BIN)/python benchmarks/ops.py --peer-python .peers/mmcv/bin/python
