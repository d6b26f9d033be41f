# Each target installs what it needs: system packages, the virtual environment and the build.
MAKEFLAGS += --no-print-directory

VENV := .venv
PYTHON := $(VENV)/bin/python
TORCH_ENV := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tenon/torch-env
# in_build(preset): runs the command after it against that build's package and `tenon` command.
in_build = PYTHONPATH=$(CURDIR)/build/$(1)/python PATH="$(CURDIR)/build/$(1)/bin:$$PATH"

SOURCE_FOLDERS := include src python tests examples
CPP_FILES = $(shell find $(SOURCE_FOLDERS) -name '*.h' -o -name '*.c' -o -name '*.cpp')
# `make lint TIDY=src/ir` runs clang-tidy on the files whose path matches.
TIDY ?= /(src|python|tests|examples)/

.PHONY: test demo bench lint format dev release packages

test: dev
	ctest --test-dir build/dev --output-on-failure --parallel $(shell nproc)
	$(call in_build,dev) $(PYTHON) -m pytest

demo: release
	$(call in_build,release) $(PYTHON) examples/rank_sentences.py

bench: release $(VENV)/.openvino $(TORCH_ENV)/.ready
	$(TORCH_ENV)/bin/python bench/export.py $(MODELS)
	$(call in_build,release) $(PYTHON) bench/compare.py $(MODELS)

lint: dev
	@clang-format-19 --dry-run --Werror $(CPP_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	run-clang-tidy-19 -quiet -p build/dev '^$(CURDIR)(?!/\.venv|/build).*(?:$(TIDY))'

format: $(VENV)/.ready
	@clang-format-19 -i $(CPP_FILES)
	$(VENV)/bin/ruff format
	$(VENV)/bin/ruff check --fix

dev release: $(VENV)/.ready
	@test -f build/$@/build.ninja || cmake --preset $@
	cmake --build build/$@ --parallel $(shell nproc)

packages:
	@scripts/install-packages.sh

$(VENV)/.ready: requirements-dev.txt | packages
	test -x $(PYTHON) || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

# Without its dependencies, which leaves out its telemetry.
$(VENV)/.openvino: $(VENV)/.ready
	$(PYTHON) -m pip install --quiet --no-deps openvino
	@touch $@

$(TORCH_ENV)/.ready: | packages
	scripts/install-pytorch.sh $(TORCH_ENV)
	@touch $@
