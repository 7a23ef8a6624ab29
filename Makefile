PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal
READY := .venv/.ready
PEERS := .peers/python
HRSC ?= data/hrsc2016
DOTA ?= data/dota
DATA ?= data

.PHONY: install demo test test-slow format bench bench-gpu bench-gpu-all bench-ops bench-scenes bench-training leaderboard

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
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

.peers/mmcv/.ready:
	micromamba create -y -p $(CURDIR)/.peers/mmcv -c conda-forge python=3.11 pip \
		'mmcv=2.2.0=cpu*' 'torchvision=*=cpu*'
	@# Without their dependencies, which would replace the compiled mmcv and its torch.
	.peers/mmcv/bin/python -m pip install --no-deps \
		onedl-mmengine==0.10.12 onedl-mmdetection==3.5.1 onedl-mmrotate==1.2.1 imaug timm
	.peers/mmcv/bin/python -m pip install faster-coco-eval huggingface_hub matplotlib \
		opencv-python-headless pycocotools safetensors scikit-image shapely six terminaltables tqdm
	touch $@

bench-ops: $(READY) .peers/mmcv/.ready
	$(BIN)/python benchmarks/ops.py --peer-python .peers/mmcv/bin/python

# The peers see our packages, and we do not see theirs.
$(PEERS)/.ready: $(READY)
	$(BIN)/python -m venv $(PEERS)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(PEERS)/bin/python -c 'import site; print(site.getsitepackages()[0])')/product.pth"
	$(PEERS)/bin/pip install ninja sahi ultralytics
	touch $@

bench: $(PEERS)/.ready .peers/mmcv/.ready
	$(BIN)/python benchmarks/speed/compare.py $(HRSC) $(DOTA)
	$(BIN)/python benchmarks/speed/accuracy.py $(HRSC) work_dirs/bench

bench-gpu: $(PEERS)/.ready
	$(PYTEST) -q -k "cuda or test_kernels" tests/speed tests/ops
	$(PEERS)/bin/python benchmarks/gpu/run.py $(HRSC) $(DOTA) $(ARGS)

# The training goes ahead even if a timing has failed, since the two answer different questions.
bench-gpu-all: $(PEERS)/.ready
	$(MAKE) bench-gpu ARGS="--compile $(ARGS)"; timing=$$?; \
		$(BIN)/python benchmarks/gpu/trained_scores.py $(HRSC) && exit $$timing

bench-scenes: $(PEERS)/.ready
	$(BIN)/python benchmarks/scene_accuracy.py $(HRSC)
	$(BIN)/python benchmarks/scene_growth.py $(HRSC)
	$(PEERS)/bin/python benchmarks/peers/scene_speed.py $(HRSC)

bench-training: $(PEERS)/.ready
	OMP_NUM_THREADS=1 $(PEERS)/bin/python benchmarks/peers/yolo_obb.py $(HRSC) work_dirs/yolo
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/time_to_accuracy.py $(HRSC) work_dirs/nano work_dirs/yolo
	$(PEERS)/bin/python benchmarks/peers/scene_speed.py $(HRSC) --sides --yolo work_dirs/yolo/run/weights/last.pt

leaderboard: $(PEERS)/.ready
	$(PEERS)/bin/python benchmarks/equal_time/leaderboard.py $(DATA) $(ARGS)
