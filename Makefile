# Each target sets up what it needs: system packages through apt-get where they are missing, and
# Python packages in .venv.

PYTHON ?= python3
JOBS ?= $(shell nproc)
# 1 runs the C tests against the installed driver instead of its double.
REAL_GPU ?= 0
PYTEST_FLAGS ?=
FUZZ_SECONDS ?= 60

MAKEFLAGS += --no-print-directory
VENV := .venv
BIN := $(VENV)/bin
TOOLKIT := $(abspath build/toolkit/nvidia/cu13)
SOURCES := CMakeLists.txt pyproject.toml $(shell find cli cmake compat include python src -type f ! -name '*.pyc')
C_FILES = $(shell find bench cli compat examples include python src tests -name '*.[ch]' -o -name '*.cu*' \
     -o -name '*.hpp')
C_BUILDS := plain address thread
SANITIZE_address := address,undefined
SANITIZE_thread := thread

.PHONY: demo test test-python $(C_BUILDS:%=test-%) fuzz fuzz-headers fuzz-csv lint lint-c lint-python \
     format tools wheel examples bench bench-counters clean system-packages

demo: $(VENV)/has-headrace build/demo.bin
	$(BIN)/headrace read build/demo.bin --verify

test: $(C_BUILDS:%=test-%) test-python

$(C_BUILDS:%=test-%): test-%: build/%/CMakeCache.txt
	cmake -B build/$* -DHEADRACE_TEST_REAL_GPU=$(REAL_GPU)
	cmake --build build/$* -j $(JOBS)
	ctest --test-dir build/$* -j $(JOBS) --output-on-failure

test-python: $(VENV)/has-headrace $(VENV)/has-tools build/plain/CMakeCache.txt
	cmake --build build/plain -j $(JOBS)
	$(BIN)/python -m pytest -n 2 --dist loadfile --basetemp=build/pytest $(PYTEST_FLAGS)

# Needs clang and its runtime.
fuzz: fuzz-headers fuzz-csv

fuzz-headers fuzz-csv: fuzz-%: | $(VENV)/has-headers
	cmake -S . -B build/fuzz -DCMAKE_C_COMPILER=clang -DHEADRACE_TESTS=ON \
	    -DHEADRACE_SANITIZE=fuzzer-no-link,address,undefined -DPython_EXECUTABLE=$(abspath $(BIN)/python)
	cmake --build build/fuzz -j $(JOBS) --target fuzz_$*
	mkdir -p build/fuzz/corpus/$*
	build/fuzz/tests/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -len_control=0 \
	    -dict=tests/fuzz/$*.dict -artifact_prefix=build/fuzz/ build/fuzz/corpus/$*

tools: $(VENV)/has-tools build/plain/CMakeCache.txt

lint: tools
	$(MAKE) -j 2 lint-c lint-python

lint-c:
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 4 $(BIN)/clang-tidy --quiet -p build/plain

lint-python:
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict

format: $(VENV)/has-tools
	$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

wheel: $(VENV)/has-headers
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

# The examples that have kernels. CUB needs headers of nvcc's own version, which .venv may not have.
examples: build/plain/CMakeCache.txt build/toolkit
	cmake --build build/plain -j $(JOBS) --target headrace headrace_static headrace_cli
	cmake --install build/plain --prefix build/prefix
	LIBRARY_PATH=$(TOOLKIT)/lib cmake -S examples -B build/examples -DHEADRACE_CUDA_EXAMPLES=ON \
	    -DCMAKE_PREFIX_PATH=$(abspath build/prefix) -DCMAKE_BUILD_TYPE=Release \
	    -DCMAKE_CUDA_COMPILER=$(TOOLKIT)/bin/nvcc -DCMAKE_CUDA_ARCHITECTURES="80;90"
	LIBRARY_PATH=$(TOOLKIT)/lib cmake --build build/examples -j $(JOBS)

bench: $(VENV)/has-headrace examples
	$(BIN)/pip install --quiet -r bench/requirements.txt
	$(BIN)/python bench/compare.py --dir build --out build/bench
	cmake --build build/plain --target fuse_double
	$(BIN)/python bench/compare_cold.py --dir build --fuse build/plain/tests/double/fuse_double
	$(BIN)/python bench/compare_checkpoints.py --dir build --out build/bench/checkpoints.json
	$(BIN)/python bench/compare_analytics.py --dir build --out build/bench/analytics.json
	$(BIN)/python bench/compare_csv.py --file build/mixed.csv --out build/bench/csv.json
	$(BIN)/python bench/compare_remote.py --dir build --out build/bench/remote.json
	$(BIN)/python bench/compare_unchanged.py --dir build --out build/bench/unchanged.json

bench-counters: build/plain/CMakeCache.txt
	cmake --build build/plain -j $(JOBS) --target bench_counters
	build/plain/tests/bench_counters

clean:
	rm -rf build dist $(VENV)

system-packages:
	@PYTHON=$(PYTHON) sh scripts/install-system-packages.sh

$(VENV)/has-headers: | system-packages
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'nvidia-cuda-runtime>=13.0,<14' 'nvidia-cufile>=1.15,<2' \
	    'nvidia-nvtx>=13.0,<14' 'nvidia-cuda-nvcc==13.0.*' 'nvidia-cuda-crt==13.0.*' \
	    'nvidia-nvvm==13.0.*'
	touch $@

$(VENV)/has-tools: requirements-dev.txt $(VENV)/has-headers
	$(BIN)/pip install --quiet -r $<
	touch $@

$(VENV)/has-headrace: $(SOURCES) $(VENV)/has-headers
	$(BIN)/pip install --quiet --force-reinstall .
	touch $@

build/%/CMakeCache.txt: | $(VENV)/has-headers
	cmake -S . -B $(@D) -DHEADRACE_TESTS=ON -DHEADRACE_WERROR=ON -DHEADRACE_SANITIZE=$(SANITIZE_$*) \
	    -DHEADRACE_PYTHON=$(if $(SANITIZE_$*),OFF,ON) -DPython_EXECUTABLE=$(abspath $(BIN)/python) \
	    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON

build/toolkit: | $(VENV)/has-headers
	$(BIN)/pip install --quiet --target $@ 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*'

build/demo.bin:
	mkdir -p $(@D)
	head -c 1G /dev/urandom > $@.part
	mv $@.part $@
