PYTHON ?= python3
BIN = .venv/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: gpu-check gpu-wheels help setup run test lint docs picture workflows-test benchmarks-tiny

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

setup: .venv/.installed ## Build .venv

run: setup ## Train the smoke suite on the CPU, judge it, and write the report
	@$(BIN)/converge run --suite smoke; status=$$?; \
	$(BIN)/converge report --out .converge/report && exit $$status

# Two cores keep three workers busy, since the tests of Slurm and Ray mostly wait.
test: lint ## Run the linters and the tests
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: setup ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup ## Build the manual as a site with search, in .converge/manual
	$(BIN)/mkdocs build --strict

# act and the actions may ask other hosts, so they get a network namespace that has only loopback.
workflows-test: setup ## Execute both workflows with act. It needs act, node, jq and ACTIONS_DIR
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' -- \
	$(BIN)/pytest tests/ci/github/test_workflows.py

benchmarks-tiny: setup ## Start every benchmark at a tiny size, to see that it still runs
	@failed=; for script in $$(grep -l '^if __name__' benchmarks/*.py); do \
	echo "== $$script"; $(BIN)/python $$script --tiny || failed="$$failed $$script"; done; \
	test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

# These two use the machine's own Python, since a GPU machine may have no network to build .venv.
gpu-check: ## Try `compare` on a GPU in bfloat16, and write gpu-check.json. DEVICE=cpu rehearses it
	$(PYTHON) benchmarks/gpu_check.py --device $(or $(DEVICE),cuda) $(ARGS)

gpu-wheels: ## Download into .whl/ what gpu-check needs beyond torch, numpy, scipy, pandas and Pillow
	rm -rf .whl
	$(PYTHON) -m pip download --quiet --dest .whl --only-binary :all: --python-version 3.12 \
	--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
	alembic google-crc32c httpx jinja2 packaging plotille psutil pydantic rich ruamel.yaml \
	tree-sitter tree-sitter-bash typer 'transformers>=5.27,<6'
	rm -f .whl/numpy-*
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir .whl .  # for the stacks' entry points

picture: setup ## Remake the README's picture of the morning page
	$(BIN)/python benchmarks/report_picture.py

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[trainer,wandb,postgres,github,dev]'
	touch $@

include sglang.mk
include stacks.mk
