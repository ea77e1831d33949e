# `make demo` and `make test` install what the machine lacks. See README.md.

BIN := $(or $(CARGO_TARGET_DIR),target)/release
CARGO_FLAGS := --release --workspace --locked
DEMO := runs/demo
# The benchmark's corpus, one tree a line.
TRAIN := data/top/train.clean.seq
DEV := data/top/eval.clean.seq

.PHONY: build setup demo test lint bench test-cluster dist gpu-bundle

build: setup
	cargo build $(CARGO_FLAGS)

setup:
	@scripts/setup.sh

demo: build
	rm -rf $(DEMO)
	$(BIN)/espalier init $(DEMO)
	$(BIN)/launcher --config $(DEMO)/config.yaml --set run.dir=$(DEMO)/run --set train.epochs=4 --workers 2
	echo "Two large pizzas with mushrooms and a small latte, please" | $(BIN)/espalier parse --model $(DEMO)/run/best
	@echo "To see the curves: tensorboard --logdir $(DEMO)/run"

test: build
	ESPALIER_BIN_DIR=$(abspath $(BIN)) cargo test $(CARGO_FLAGS)

lint: setup .tools/lint
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	PYTHONPATH=.tools/lint python3 -m ruff check
	PYTHONPATH=.tools/lint python3 -m ruff format --check
	PYTHONPATH=.tools/lint python3 -m mypy $$(git ls-files '*.py')

# gpu-host has no baseline, and so needs no PyTorch for Python.
bench: build $(if $(subst --only gpu-host,,$(or $(BENCH),all)),.tools/bench)
	PYTHONPATH=.tools/bench python3 bench/compare.py $(TRAIN) $(DEV) $(BENCH)

test-cluster dist gpu-bundle: build
	scripts/$@.sh

.tools/lint: PACKAGES := ruff==0.17.8 mypy==2.5.0
.tools/bench: PACKAGES := torch==2.11.0 transformers
.tools/%: | setup
	python3 -m pip install --quiet --upgrade --target $@.part $(PACKAGES)
	mv $@.part $@
