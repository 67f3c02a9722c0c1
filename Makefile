PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q
BENCH := env $(addprefix -u ,$(filter OPENBLAS_%,$(.VARIABLES))) $(BIN)/python -m benchmarks

.PHONY: run test setup lint test-fleet test-arm test-acl arm acl bench lock

run: setup  ## Check 2,000 convolution cases on every device of this machine
	$(BIN)/farm run --suite conv

test: setup
	$(PYTEST) -n 2 --dist loadfile

setup: .venv/installed
	@scripts/apt.sh pocl-opencl-icd mesa-opencl-icd libegl1 libegl-mesa0 libgles2 libgl1-mesa-dri

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/apt.sh python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-fleet: setup  ## Needs root: it makes network namespaces
	@scripts/apt.sh iproute2 openssl
	$(PYTEST) -n 3 --dist loadscope -m fleet tests/fleet

arm: setup  ## Emulated Cortex-A53 and Cortex-A76 workers, in build/arm
	scripts/arm.sh

test-arm: arm
	$(PYTEST) -n 2 -m arm tests

acl: setup  ## The real Arm Compute Library, in build/acl
	scripts/acl.sh

test-acl: acl
	$(PYTEST) -n 2 -m acl tests/external

bench: setup  ## Each speed figure beside its peer; see docs/benchmarks.md
	$(BIN)/pip install --quiet torch
	$(BENCH).convolution
	$(BENCH).operators
	$(BENCH).throughput
	$(BENCH).waits
	if command -v nvidia-smi; then $(BENCH).gpu; fi

lock:  ## Needs uv
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock
