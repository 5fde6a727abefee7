# `make demo` and `make test` do all set-up. Under pyenv, .python-version selects the interpreter.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test long floors stress lint types benchmarks

# `make long` runs the slow tests that `make test` leaves out.
# `make floors` runs all of them on the oldest versions that pyproject.toml allows.
demo test long floors:
	$(PYTHON) scripts/make.py $@

# Random studies, on one core: make stress MINUTES=5 SEED=7 ONLY=density, or REPEAT=stress-findings/NAME.
MINUTES ?= 30
stress: .venv/ready
	PYTHONPATH=tests OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m stress --minutes $(MINUTES) \
	$(if $(SEED),--seed $(SEED)) $(if $(ONLY),--only '$(ONLY)') $(if $(REPEAT),--repeat '$(REPEAT)')

lint: .venv/ready types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy and import-linter find the package through a link that has its name.
types: .venv/ready
	@tree=$$(mktemp -d) && trap 'rm -r "$$tree"' EXIT && ln -s "$$PWD" "$$tree/calibrant" && \
	MYPYPATH="$$tree" $(BIN)/mypy -p calibrant && PYTHONPATH="$$tree" $(BIN)/lint-imports --no-cache

benchmarks: .venv/ready
	$(BIN)/python benchmarks/run.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) scripts/make.py setup
