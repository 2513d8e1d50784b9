PYTHON ?= python3
# Each has a sandbox of its own, and spends most of its time waiting for it.
WORKERS ?= 4
BIN := .venv/bin
# Modules are compiled as they are first imported, since most of what is installed never is.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint e2e e2e-oldest soak bench chart pins

demo: .venv/installed
	$(BIN)/berth demo

test: lint
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder $(ARGS)

# Lint, and every test that needs no control plane.
test-fast: lint
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not control_plane" $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Real Spark, Dask's real operator, alpha features of Kubernetes, and a real node: about an hour.
# Spark needs Java. The node needs root, and the Debian packages that docs/real-node.md lists.
e2e: .venv/installed .venv-e2e/installed
	$(BIN)/pytest tests/e2e $(ARGS)
	$(if $(ARGS),,$(MAKE) e2e-oldest)

# The main stories on the oldest Kubernetes that the chart allows. `make test` has the newest.
STORIES := gangs quota sharing repair tenants users controls reservations kueue_manifests
e2e-oldest: .venv/installed
	BERTH_TEST_KUBERNETES=1.30 $(BIN)/pytest tests/chart/test_releases.py $(STORIES:%=tests/cluster/test_%.py)

# Random work and faults on a real control plane. ARGS=--help lists the options.
soak: .venv/installed
	$(BIN)/python -m tests.soak $(ARGS)

# The figures in docs/performance.md. ARGS=--help lists the parts.
bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

# Writes what `berth serve --standalone` creates into the chart. A test fails if the two differ.
chart: .venv/installed
	$(BIN)/python -m berth.manifests helm/files

# Writes the versions in .venv to constraints.txt. Upgrade there first, then run this.
pins:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Berth needs Python 3.11 or later. Try: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@touch $@

# The clients have an environment of their own, so that they cannot move Berth's pins.
.venv-e2e/installed: tests/e2e/clients.txt | .venv/installed
	$(BIN)/python -m venv .venv-e2e
	.venv-e2e/bin/pip install --quiet --no-compile --requirement $<
	@touch $@
