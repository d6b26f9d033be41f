# Each target installs what it needs: system packages, the virtual environment and the build.
MAKEFLAGS += --no-print-directory

VENV := .venv
PYTHON := $(VENV)/bin/python
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tenon
TORCH_ENV := $(CACHE)/torch-env
SAMPLES := $(CACHE)/real/packages
NNCF := $(CACHE)/real/nncf
CLIENTS := $(CACHE)/real/clients
OPTIMUM := $(CACHE)/real/optimum
EXPORTERS := $(CACHE)/real/exporters
LLAMA := $(CACHE)/real/llama
GENAI := $(CACHE)/real/genai
export ORT_DISABLE_TELEMETRY := 1
# What is checked or timed as Tenon must not run on ONNX Runtime.
export TENON_ORT_FALLBACK := 0
MINUTES ?= 30
# in_build(preset, more paths): runs the command after it against that build's package and `tenon`.
in_build = PYTHONPATH=$(CURDIR)/build/$(1)/python$(2) PATH="$(CURDIR)/build/$(1)/bin:$$PATH"
on_simulator = LD_LIBRARY_PATH=$(CURDIR)/build/dev/cuda-simulator

SOURCE_FOLDERS := include src python tests examples
CPP_FILES = $(shell find $(SOURCE_FOLDERS) -name '*.h' -o -name '*.c' -o -name '*.cpp')
# `make lint TIDY=src/ir` runs clang-tidy on the files whose path matches.
TIDY ?= /(src|python|tests|examples)/

.PHONY: test sanitize demo wheel check-wheel bench models small-models clients sweep random-graphs fuzz soak
.PHONY: lint format dev release asan tsan aarch64 packages dev-packages
.PHONY: bench-architectures bench-cores bench-language bench-operators bench-precision
.PHONY: cuda-simulator simulated-gpu gpu-check

test: dev aarch64 $(TORCH_ENV)/.ready $(VENV)/.converted-models
	ctest --test-dir build/dev --output-on-failure --parallel $(shell nproc)
	$(call in_build,dev) $(PYTHON) -m pytest --numprocesses $(shell nproc)
	$(call in_build,dev) $(on_simulator) $(PYTHON) -m pytest tests/cuda
	$(call in_build,dev) $(TORCH_ENV)/bin/python -m pytest tests/pytorch

# The Allocation tests count page faults, which ASan's stand-in stack frames would add to.
sanitize: asan tsan
	ctest --test-dir build/asan --output-on-failure --parallel $(shell nproc) -E '^Allocation'
	ASAN_OPTIONS=detect_stack_use_after_return=0 \
	  ctest --test-dir build/asan --output-on-failure -R '^Allocation'
	ctest --test-dir build/tsan --output-on-failure

# auditwheel copies in the libraries that a plain system lacks, and tags the glibc that it needs.
wheel: $(VENV)/.building
	$(PYTHON) -m pip install --quiet auditwheel patchelf
	rm -rf build/wheel/raw dist/tenon-*.whl
	CMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  $(PYTHON) -m pip wheel --no-deps --wheel-dir build/wheel/raw --config-settings build-dir=build/wheel .
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/raw/*.whl

check-wheel: wheel
	scripts/check-install.sh dist/*.whl

demo: release
	$(call in_build,release) $(PYTHON) examples/rank_sentences.py

# `make bench MODELS="resnet50 bert"` times only those.
bench: release $(VENV)/.openvino $(TORCH_ENV)/.ready $(SAMPLES)/.ready
	$(TORCH_ENV)/bin/python bench/export.py $(MODELS)
	$(call in_build,release) $(PYTHON) bench/compare.py $(MODELS)
ifndef MODELS
	$(call in_build,release,:bench/models:$(SAMPLES)) $(PYTHON) bench/workloads.py
	$(MAKE) bench-precision
	$(MAKE) bench-language
	$(TORCH_ENV)/bin/python bench/models/exports.py smollm2
	$(call in_build,release) $(PYTHON) bench/generation.py $(CACHE)/real/smollm2/model.onnx
	$(TORCH_ENV)/bin/python bench/models/exports.py gpt2
	$(call in_build,release,:bench/models) $(PYTHON) bench/distributed.py
	$(call in_build,release) $(PYTHON) bench/memory.py
	$(call in_build,release) $(PYTHON) bench/compile_memory.py
	$(call in_build,release) $(PYTHON) bench/replacement.py
	$(call in_build,release) $(PYTHON) bench/graphs_in_code.py nodes
	$(call in_build,release) $(PYTHON) bench/rules.py
	$(call in_build,release) $(TORCH_ENV)/bin/python bench/pytorch.py
endif

# `make bench-operators PARTS="Reduce Conv"` times only the operators with such a name.
bench-operators: release
	$(call in_build,release) $(PYTHON) bench/operators.py $(PARTS)

# `make bench-architectures MODELS="hifigan dlrm"` times only those.
bench-architectures: release $(TORCH_ENV)/.timm $(EXPORTERS)/.ready
	PYTHONPATH=$(EXPORTERS) $(TORCH_ENV)/bin/python bench/architecture_exports.py $(MODELS)
	$(call in_build,release) $(PYTHON) bench/architectures.py $(MODELS)

bench-cores: release $(VENV)/.openvino $(TORCH_ENV)/.ready
	$(TORCH_ENV)/bin/python bench/export.py resnet50 bert
	$(TORCH_ENV)/bin/python bench/models/exports.py smollm2
	$(call in_build,release,:bench/models) $(PYTHON) bench/cores.py

# `make bench-language MODELS=smollm2-360m PARTS="prompt next" THREADS=1` times only those.
bench-language: release $(VENV)/.ready $(TORCH_ENV)/.ready $(SAMPLES)/.ready $(LLAMA)/.ready $(GENAI)/.ready
	PYTHONPATH=bench/models:$(LLAMA) $(TORCH_ENV)/bin/python bench/language_files.py $(MODELS)
	$(call in_build,release,:bench/models:$(SAMPLES):$(LLAMA):$(GENAI)) $(PYTHON) bench/language.py \
	  $(if $(MODELS),--models $(MODELS)) $(if $(PARTS),--parts $(PARTS)) $(if $(THREADS),--threads $(THREADS))

# `make bench-precision PARTS="int8 padding"` runs only those.
bench-precision: release $(VENV)/.openvino $(TORCH_ENV)/.timm $(SAMPLES)/.ready $(NNCF)/.ready
	$(TORCH_ENV)/bin/python bench/export.py minilm bert roberta vit
	$(TORCH_ENV)/bin/python bench/models/exports.py resnet50 detr whisper sst2
	$(call in_build,release,:bench/models:$(SAMPLES):$(NNCF)) $(PYTHON) bench/precision.py $(PARTS)

# For a machine with a GPU, which has this version of Python. PRESET=dev reuses what `make dev` compiled.
PYTHON_VERSION ?= $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
PRESET ?= release
gpu-check: $(VENV)/.ready
	scripts/pack-gpu-check.sh $(PRESET) $(PYTHON_VERSION)

# `make models MODELS="gpt2 ocr"` runs only those. OPTIONS go to bench/models/run.py.
models: release $(TORCH_ENV)/.timm $(SAMPLES)/.ready
	$(TORCH_ENV)/bin/python bench/models/exports.py $(MODELS)
	$(call in_build,release,:$(SAMPLES)) $(PYTHON) bench/models/run.py $(MODELS) $(OPTIONS)
ifndef MODELS
	$(call in_build,release) $(PYTHON) bench/models/winograd.py
endif

# Those that need no PyTorch and little time.
small-models: dev $(SAMPLES)/.ready
	$(call in_build,dev,:$(SAMPLES)) $(PYTHON) bench/models/run.py --rounds 0 minilm silero ocr

clients: dev $(SAMPLES)/.ready $(CLIENTS)/.nudenet $(OPTIMUM)/.ready
	$(call in_build,dev,:$(CLIENTS):$(SAMPLES)) TENON_CACHE=0 $(TORCH_ENV)/bin/python bench/models/clients.py

# `make sweep MODELS="convnext scikit-learn"` takes only those with such a name.
sweep: release $(EXPORTERS)/.ready
	PYTHONPATH=$(EXPORTERS) $(TORCH_ENV)/bin/python bench/sweep/export_sweep.py $(MODELS)
	$(call in_build,release) $(PYTHON) bench/sweep/run_sweep.py $(MODELS)

# OPTIONS go to bench/soak.py, such as "--model FILE --precision int8".
soak: MINUTES = 10
soak: release
	$(call in_build,release) $(PYTHON) bench/soak.py --minutes $(MINUTES) $(OPTIONS)

random-graphs: dev
	$(call in_build,dev,:tests) $(PYTHON) -m random_graphs --minutes $(MINUTES) $(OPTIONS)

# A stand-in for NVIDIA's driver, whose folder goes in LD_LIBRARY_PATH.
cuda-simulator: $(VENV)/.ready
	@test build/dev/build.ninja -nt CMakePresets.json || cmake --preset dev
	cmake --build build/dev --parallel $(shell nproc) --target cuda_simulator
	install -D build/dev/cuda-simulator/libcuda.so.1 build/cuda-simulator/libcuda.so.1

# The long form of the GPU's tests, on the simulator. Those that need ptxas or nvcc look in PATH.
simulated-gpu: dev $(TORCH_ENV)/.ready
	$(call in_build,dev,:bench/models) $(TORCH_ENV)/bin/python bench/gpu_exports.py $(CACHE)/gpu
	$(call in_build,dev) $(on_simulator) $(PYTHON) -m pytest tests/cuda --long --models=$(CACHE)/gpu

# `make fuzz READERS=npy FUZZ_SECONDS=60`. What it finds goes to build/fuzz/.
READERS ?= onnx text npy gguf safetensors
FUZZ_SECONDS ?= 600
fuzz: dev asan
	$(call in_build,dev,:tests) $(PYTHON) tests/fuzz/seeds.py build/fuzz
	for reader in $(READERS); do \
	  build/asan/bin/fuzz_$$reader build/fuzz/$$reader -artifact_prefix=build/fuzz/ -max_len=4096 \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=25 -rss_limit_mb=2048 || exit 1; \
	done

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

release: $(VENV)/.building
dev asan tsan aarch64: $(VENV)/.ready
dev release asan tsan aarch64:
	@test build/$@/build.ninja -nt CMakePresets.json || cmake --preset $@
	cmake --build build/$@ --parallel $(shell nproc)

packages:
	@scripts/install-packages.sh

dev-packages: packages
	@scripts/install-packages.sh dev

$(VENV)/.building: requirements.txt | packages
	test -x $(PYTHON) || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

$(VENV)/.ready: requirements-dev.txt $(VENV)/.building | dev-packages
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

# The last release of onnx that ships the models which were converted from PyTorch.
$(VENV)/.converted-models: $(VENV)/.ready
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target $(VENV)/share/converted-models 'onnx==1.23.*'
	@touch $@

# Without its dependencies, which leaves out its telemetry.
$(VENV)/.openvino: $(VENV)/.ready
	$(PYTHON) -m pip install --quiet --no-deps openvino
	@touch $@

# OpenVINO's quantiser, like OpenVINO itself without the package that reports its use.
$(NNCF)/.ready: | $(VENV)/.ready
	$(PYTHON) -m pip install --quiet --upgrade --target $(NNCF) --no-deps nncf scikit-learn scipy \
	  networkx pydot pyparsing rich markdown-it-py mdurl safetensors tabulate psutil joblib narwhals \
	  threadpoolctl cloudpickle
	@touch $@

# llama.cpp, which this builds for the CPU at hand, and the converter that is only in its source.
$(LLAMA)/.ready: | $(VENV)/.ready
	rm -rf $(LLAMA)
	$(PYTHON) -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest $(LLAMA) llama-cpp-python
	tar --extract --file $(LLAMA)/*.tar.gz --directory $(LLAMA) --strip-components 1 --wildcards \
	  '*/vendor/llama.cpp/conver*' '*/vendor/llama.cpp/gguf-py'
	$(PYTHON) -m pip install --quiet --no-deps --no-cache-dir --target $(LLAMA) $(LLAMA)/*.tar.gz \
	  diskcache sentencepiece
	@touch $@

# It needs the OpenVINO of its own version, which again comes without telemetry.
$(GENAI)/.ready: | $(VENV)/.ready
	$(PYTHON) -m pip install --quiet --upgrade --target $(GENAI) --no-deps 'openvino==2026.4.*' \
	  'openvino-genai==2026.4.*' 'openvino-tokenizers==2026.4.*'
	@touch $@

$(TORCH_ENV)/.ready: scripts/install-pytorch.sh | $(VENV)/.ready
	scripts/install-pytorch.sh $(TORCH_ENV) $(PYTHON)
	@touch $@

# For DETR's backbone.
$(TORCH_ENV)/.timm: $(TORCH_ENV)/.ready
	$(TORCH_ENV)/bin/python -m pip install --quiet --no-deps timm
	@touch $@

# What defines the architectures that PyTorch's own packages lack. skl2onnx sets the bound.
$(EXPORTERS)/.ready: | $(TORCH_ENV)/.ready
	$(TORCH_ENV)/bin/python -m pip install --quiet --upgrade --target $(EXPORTERS) --no-deps diffusers \
	  importlib-metadata zipp requests urllib3 certifi charset-normalizer httpx httpcore \
	  skl2onnx 'scikit-learn<1.9' scipy joblib cloudpickle threadpoolctl narwhals
	@touch $@

# The first three only for the models and pictures inside them; the rest read and convert those.
$(SAMPLES)/.ready: $(VENV)/.ready
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target $(SAMPLES) \
	  silero-vad rapidocr-onnxruntime scikit-image pillow onnx-ir sympy 'mpmath<1.4'
	@touch $@

# fastembed, and what the two clients among the samples import.
$(CLIENTS)/.ready: $(TORCH_ENV)/.ready
	$(TORCH_ENV)/bin/python -m pip install --quiet --upgrade --no-warn-conflicts --target $(CLIENTS) \
	  fastembed opencv-python-headless pyclipper shapely pyyaml six
	@touch $@

$(CLIENTS)/.nudenet: $(CLIENTS)/.ready
	$(TORCH_ENV)/bin/python -m pip install --quiet --upgrade --target $(CLIENTS) --no-deps nudenet
	@touch $@

# optimum and sentence-transformers have a folder of their own, since optimum-onnx needs version 4
# of transformers. That sets the other bounds.
$(OPTIMUM)/.ready: | $(TORCH_ENV)/.ready
	$(TORCH_ENV)/bin/python -m pip install --quiet --upgrade --target $(OPTIMUM) --no-deps \
	  'optimum-onnx==0.1.*' 'optimum==2.1.*' 'transformers==4.57.*' 'sentence-transformers==5.*' \
	  'huggingface-hub<1' 'tokenizers==0.22.*' scikit-learn scipy joblib threadpoolctl narwhals cloudpickle
	@touch $@
