# Each target builds what it needs in .venv*, with PYTHON: any Python from 3.10 to 3.13.
PYTHON ?= python3
PYTEST_ARGS ?=
# Test processes. Each starts one interpreter for each MXNet version, and its tests share that.
JOBS ?= auto

BIN := .venv/bin
PYTEST := PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -n $(JOBS) --maxprocesses 8 --dist loadfile
PIP := -m pip install --quiet --disable-pip-version-check
IMPORT_MXNET := import runpy; runpy.run_path("mxlint/verify/probe/compat.py")["prepare"](); import mxnet
MXNET := .venv-mxnet-1.9.1
MXNET2 := .venv-mxnet-2.0.0b1
OLD_MXNET := .venv-mxnet-1.5.1

# MXNet 1.5.1 needs Python 3.7 on x86-64. Without one, the tests that use it skip.
OLD_PYTHON ?= $(shell [ "$$(uname -m)" = x86_64 ] && \
	for python in python3.7 "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.7*/bin/python \
		"$$HOME"/.local/share/uv/python/cpython-3.7*/bin/python3; do \
		"$$python" -c 'import ensurepip' 2>/dev/null && echo "$$python" && break; \
	done)

.PHONY: demo quick test lint clean

demo: .venv/.ready $(MXNET)/.ready
	$(BIN)/mxlint check --exit-zero fixtures/examples
	$(BIN)/mxlint verify fixtures/examples/train.py --python $(MXNET)/bin/python --budget 15

quick: .venv/.dev-ready
	$(PYTEST) -m 'not mxnet and not slow' $(PYTEST_ARGS)

test: lint $(MXNET)/.test-ready $(MXNET2)/.ready $(if $(OLD_PYTHON),$(OLD_MXNET)/.ready)
	MXLINT_TEST_MXNET=$(MXNET)/bin/python \
	MXLINT_TEST_MXNET2=$(MXNET2)/bin/python \
	MXLINT_TEST_OLD_MXNET=$(if $(OLD_PYTHON),$(OLD_MXNET)/bin/python) \
	$(PYTEST) $(PYTEST_ARGS)

lint: .venv/.dev-ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv .venv-mxnet-* build dist *.egg-info

.venv/.ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo "mxlint needs Python 3.10 or later: try make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --editable .
	@touch $@

.venv/.dev-ready: .venv/.ready
	$(BIN)/python $(PIP) --editable '.[dev]'
	@touch $@

# MXNet requires NumPy 1, which has no wheel for Python 3.13, so its dependencies are named here.
$(OLD_MXNET)/.ready: override PYTHON = $(OLD_PYTHON)
.venv-mxnet-%/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) numpy 'numpy<2; python_version < "3.13"' requests 'graphviz<0.9'
	$(@D)/bin/python $(PIP) --no-deps mxnet==$*
	@$(@D)/bin/python -c '$(IMPORT_MXNET)' || \
		{ echo "MXNet does not load. On Debian or Ubuntu: apt install libgomp1 libquadmath0" >&2; \
		exit 1; }
	@touch $@

# Libraries that measured programs use to draw and to write files.
$(MXNET)/.test-ready: $(MXNET)/.ready
	$(@D)/bin/python $(PIP) --no-warn-conflicts 'numpy<2; python_version < "3.13"' \
		h5py matplotlib opencv-python-headless pandas scipy
	@touch $@
