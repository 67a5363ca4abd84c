# Needs Python 3.11 or later and a C++ compiler. Everything else comes from PyPI into .venv.

PYTHON ?= python3
# What `make test` gives pytest, such as TESTS="tests/engine -k winograd".
TESTS ?= -n auto --maxprocesses 4 --dist worksteal -k 'not (opencl and many_builds)'

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# The tests start hundreds of Pythons, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
C_SOURCES = $(shell find native -name '*.cpp' -o -name '*.h' -o -name '*.hpp')

.PHONY: help build demo test lint format bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

build: .venv/.installed ## Set up .venv and compile the extensions, incrementally
	@scripts/build-native.sh build/native service

demo: build ## Send a picture through a filter bank (PICTURE=photo.jpg for your own)
	"$(BIN)/convserve" demo $(if $(PICTURE),"$(PICTURE)")

test: build .venv/.group-test ## Run the tests, and name what this machine had to skip
	"$(BIN)/pytest" $(TESTS)

lint: build .venv/.group-test .venv/.group-lint ## Check style, types, layering and the API
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/python" scripts/import_circles.py
	@"$(BIN)/clang-format" --dry-run --Werror $(C_SOURCES)
	"$(BIN)/buf" lint proto
	@scripts/build-native.sh build/native service -DCONVSERVE_WERROR=ON

format: .venv/.group-lint ## Format Python and C++
	"$(BIN)/ruff" check --fix-only
	"$(BIN)/ruff" format
	@"$(BIN)/clang-format" -i $(C_SOURCES)

bench: build .venv/.group-test ## Time the benchmark layers beside the installed peers (BENCH=--help)
	"$(BIN)/python" -m benchmarks.cpu_layers $(BENCH)

clean: ## Remove .venv and all build products
	rm -rf .venv build dist service/convserve/kernels service/convserve/proto
	find service -name '*.so' -delete

# Dependency groups need pip 25.1.
.venv/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	  f"convserve needs Python 3.11 or later, not {sys.version.split()[0]}: set PYTHON=")'
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet 'pip>=25.1'
	@touch $@

.venv/.group-%: pyproject.toml | .venv/.created
	"$(BIN)/pip" install --quiet --group $*
	@touch $@

# The dependencies and the command are installed; the package stays in service/. An editable
# install would outrank PYTHONPATH, through which the sanitised build is tested. The links stand
# for two folders that a wheel holds.
.venv/.installed: .venv/.group-build
	"$(BIN)/pip" install --quiet . -Cwheel.cmake=false -Cwheel.exclude=convserve
	echo "$(CURDIR)/service" >"$$(echo .venv/lib/python3*/site-packages)/convserve.pth"
	ln -sfn ../../kernels service/convserve/kernels
	ln -sfn ../../proto service/convserve/proto
	@touch $@
