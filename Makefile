# Every target sets up what it needs in .venv, so each works on a fresh clone.
PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
SEEDS ?= 1-100
STEPS ?= 600

.PHONY: demo test test-slow lint check simulate bench mysql

demo: .venv/installed
	@scripts/get-redis
	@$(BIN)/closeout demo $(if $(PORT),--port $(PORT))

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow" --numprocesses auto --maxprocesses 8 --dist worksteal

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test test-slow

simulate: .venv/installed-dev
	SEEDS=$(SEEDS) STEPS=$(STEPS) $(BIN)/pytest tests/simulation -k invariants --numprocesses auto --quiet

bench: .venv/installed-dev .venv-peers/installed
	$(BIN)/python -m bench $(ONLY)

# MySQL 8 for the slow tests. Debian packages only MariaDB.
mysql: .cache/mysql/bin/mysqld

.cache/mysql/bin/mysqld:
	@command -v $(CONDA) >/dev/null || { echo "MySQL 8 comes from conda-forge. Install micromamba, or set CONDA=conda."; exit 1; }
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/.cache/mysql" --override-channels --channel conda-forge mysql-server=8.4

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Closeout needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed

.venv-peers/installed: bench/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
