PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# Without its bytecode, each of the hundreds of processes that the tests start would first compile betatron.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo up down backup restore test kernels test-compose lint bench peers lock

install: $(READY)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

$(READY): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.lock -e .
	touch $@

demo: $(READY)
	$(BIN)/betatron demo --out demo

# The service in containers. SCALE="training=4 inference=2" gives a service more workers.
up:
	@docker/stack up $(addprefix --scale ,$(SCALE))

down:
	@docker/stack down

backup restore:
	@docker/stack $@ "$(FOLDER)"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# import-linter needs the two halves of the package in one folder, as in the wheel.
	merged=$$(mktemp -d) && cp -R shared/betatron $$merged && cp -R services/betatron $$merged && \
		PYTHONPATH=$$merged $(BIN)/lint-imports --no-cache; status=$$?; rm -rf $$merged; exit $$status

# Three processes keep two cores busy, since the tests of faults mostly wait. tests/conftest.py sets the order.
test: $(READY)
	$(MAKE) --jobs 2 --output-sync lint kernels
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

# Compiles them once, rather than in every test process at the same time.
kernels: $(READY)
	$(BIN)/betatron demo --out build/demo

test-compose: $(READY)
	$(BIN)/pytest tests/compose

bench: $(READY)
	$(BIN)/python -m benchmarks.interfaces

# The programs that the other benchmarks compare with.
peers: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements.lock --group peers

lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header \
		--group dev pyproject.toml -o requirements.lock
