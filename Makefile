PYTHON ?= python3
# A release of torch, as in `make run TORCH=2.11.0`. Without it, `run` takes the torch that
# $(PYTHON) has, and the tests take the pin in tools/leakbench/_base/versions.py.
TORCH :=
INSTALL := $(PYTHON) tools/install.py leakbench$(if $(TORCH), --torch "$(TORCH)")
XLA_STAMP := .venv-xla/.installed$(if $(filter TPU,$(PJRT_DEVICE)),-tpu)
# Many container images set this, and every worker then compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-sweeps test-detector test-cuda lint install xla jittor nightly other-torch

run: install
	.venv/bin/leakbench run

# Three processes on two cores, since many of these tests wait for a timer.
test: .venv/.dev
	.venv/bin/pytest -n 3 --dist loadfile -m "not slow and not xla and not mock_cuda and not jittor"

test-slow: .venv/.dev
	.venv/bin/pytest -n 2 --dist loadfile -m "(slow or xla or mock_cuda or jittor) and not sweep"

test-sweeps: .venv/.dev
	.venv/bin/pytest -n 2 --dist loadfile -m sweep

test-detector: .venv/.dev
	.venv/bin/pytest -n 2 --dist loadfile tests/holders tests/detect

test-cuda: $(if $(TORCH),other-torch)
	@.ci/cuda $(INSTALL) --extras dev

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	PYTHONPATH=tools .venv/bin/lint-imports

nightly: install
	.venv/bin/leakbench nightly $(ARGS)

install: .venv/.installed

xla: $(XLA_STAMP)

jittor: .venv-jittor/.installed

# Each stamp is written last, so an interrupted install is taken up again.
.venv/.installed: pyproject.toml $(if $(TORCH),other-torch)
	$(INSTALL)
	touch $@

.venv/.dev: pyproject.toml $(if $(TORCH),other-torch)
	$(INSTALL) --extras dev --pinned
	touch .venv/.installed $(if $(TORCH),,$@)

# The next `make test` goes back to the pin.
other-torch:
	rm -f .venv/.dev

# The import also compiles the part of torch that workers load; pip would compile all of it.
$(XLA_STAMP):
	$(PYTHON) tools/install.py xla
	PJRT_DEVICE=CPU .venv-xla/bin/python -c "import torch_xla, torch._dynamo"
	touch $@

# Jittor compiles itself with g++, which takes minutes, into the environment's own home folder.
.venv-jittor/.installed:
	$(PYTHON) tools/install.py jittor
	mkdir -p .venv-jittor/home
	.venv-jittor/bin/python tools/leakbench/_worker/boot.py frameworks.jittor
	touch $@
