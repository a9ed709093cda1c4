# Each target sets up what it needs: system packages through apt-get where they are missing, Python
# packages in .venv, and the rest in build/.

PYTHON ?= python3
JOBS ?= $(shell nproc)
# What `make demo` installs, in the words of pip.
PACKAGE ?= .
# 1 runs the C tests against the installed driver instead of its double.
REAL_GPU ?= 0
PYTEST_FLAGS ?=
FUZZ_SECONDS ?= 60
# Where the benchmarks read to.
DEVICE ?= $(if $(wildcard /dev/nvidiactl),cuda,cpu)

MAKEFLAGS += --no-print-directory
.DELETE_ON_ERROR:

# No test or benchmark asks a cloud's metadata service for keys.
export AWS_EC2_METADATA_DISABLED := true

MACHINE := $(shell uname -m)
VENV := .venv
BIN := $(VENV)/bin
TOOLCHAIN := $(CURDIR)/build/toolchain
TOOLKIT := $(CURDIR)/build/toolkit/nvidia/cu13
PYTEST = $(BIN)/python -m pytest --basetemp=build/$@
KVIKIO_TESTS := tests/python/test_kvikio_differential*.py
BENCH_PYTHON ?= build/peers/bin/python
SOURCES := CMakeLists.txt LICENSE THIRD-PARTY-NOTICES pyproject.toml scripts/compile_kernels.py \
     $(shell find cli cmake compat include python src -type f ! -name '*.pyc')
C_FILES = $(shell find bench cli compat examples include python src tests -name '*.[ch]' -o -name '*.cu*' \
     -o -name '*.hpp')

# To save time these builds leave most GPUs to PTX. The wheel has machine code for all.
C_BUILDS := plain address thread
SANITIZED := -DHEADRACE_GPU_ARCHITECTURES= -DCMAKE_C_FLAGS_RELWITHDEBINFO="-O1 -g1 -DNDEBUG"
OPTIONS_plain := -DHEADRACE_GPU_ARCHITECTURES=90 -DHEADRACE_WERROR=ON -DHEADRACE_PYTHON=ON \
     -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
OPTIONS_address := $(SANITIZED) -DHEADRACE_WERROR=ON -DHEADRACE_SANITIZE=address,undefined
OPTIONS_thread := $(SANITIZED) -DHEADRACE_WERROR=ON -DHEADRACE_SANITIZE=thread \
     -DCMAKE_PROJECT_INCLUDE=tests/interface/grown.cmake
OPTIONS_fuzz := $(SANITIZED) -DCMAKE_C_COMPILER=clang -DHEADRACE_SANITIZE=fuzzer-no-link,address,undefined
FUZZERS := $(patsubst tests/fuzz/%.dict,fuzz-%,$(wildcard tests/fuzz/*.dict))

.PHONY: demo wheel examples test $(C_BUILDS:%=test-%) test-python test-kvikio test-outside fuzz \
     $(FUZZERS) lint lint-c lint-python lint-scripts format bench bench-counters clean \
     tools plain needs-venv needs-build needs-test needs-fuzz

demo: $(VENV)/has-checkout build/demo.bin
	$(BIN)/headrace read build/demo.bin --verify

# It is built from the source distribution, which shows that nothing is missing from that.
wheel: build/toolchain/.installed
	rm -rf build/wheel dist/*_$(MACHINE).whl dist/*.tar.gz
	PATH="$(TOOLCHAIN)/bin:$$PATH" CMAKE_PREFIX_PATH="$(TOOLCHAIN)" CC=$(MACHINE)-conda-linux-gnu-gcc \
	    CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) python -m build --quiet --outdir build/wheel
	PATH="$(TOOLCHAIN)/bin:$$PATH" auditwheel repair --only-plat --plat manylinux_2_28_$(MACHINE) \
	    --wheel-dir dist build/wheel/*.whl
	mv build/wheel/*.tar.gz dist

# The examples that have kernels. CUB needs headers of nvcc's own version, which .venv may not have.
examples: plain build/toolkit/.installed
	cmake --install build/plain --prefix build/prefix
	LIBRARY_PATH="$(TOOLKIT)/lib" cmake -S examples -B build/examples -DHEADRACE_CUDA_EXAMPLES=ON \
	    -DCMAKE_PREFIX_PATH="$(CURDIR)/build/prefix" -DCMAKE_BUILD_TYPE=Release \
	    -DCMAKE_CUDA_COMPILER="$(TOOLKIT)/bin/nvcc" -DCMAKE_CUDA_ARCHITECTURES="75-virtual;90-real"
	LIBRARY_PATH="$(TOOLKIT)/lib" cmake --build build/examples -j $(JOBS)

# Tests

# The other C tests make all their assertions under the address sanitizer.
test: CHOICE_plain := -L checks_more_unsanitized
test: $(C_BUILDS:%=test-%) test-kvikio test-python

$(C_BUILDS:%=test-%): test-%: build/%/build.ninja
	cmake -B build/$* -DHEADRACE_TEST_REAL_GPU=$(REAL_GPU)
	cmake --build build/$* -j $(JOBS) --target c_tests
	ctest --test-dir build/$* -j $(JOBS) --output-on-failure --no-tests=error $(CHOICE_$*)

test-python: $(VENV)/has-wheel $(VENV)/has-tools examples build/minio/.installed
	$(PYTEST) -n 2 --dist loadfile -m "not outside" --ignore-glob='$(KVIKIO_TESTS)' $(PYTEST_FLAGS)

# The real KvikIO loads the real cuFile for good, so it has a process of its own.
test-kvikio: $(VENV)/has-wheel $(VENV)/has-tools plain build/kvikio/.installed
	HEADRACE_TEST_KVIKIO=build/kvikio $(PYTEST) $(KVIKIO_TESTS) $(PYTEST_FLAGS)

test-outside: $(VENV)/has-wheel $(VENV)/has-tools examples build/vllm/.installed
	HEADRACE_TEST_VLLM=build/vllm \
	    $(PYTEST) -m outside --ignore-glob='$(KVIKIO_TESTS)' $(PYTEST_FLAGS)

fuzz: $(FUZZERS)

build/fuzz/build.ninja: | needs-fuzz
$(FUZZERS): fuzz-%: build/fuzz/build.ninja
	cmake --build build/fuzz -j $(JOBS) --target fuzz_$*
	mkdir -p build/fuzz/corpus/$*
	build/fuzz/tests/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -len_control=0 \
	    -dict=tests/fuzz/$*.dict -artifact_prefix=build/fuzz/ build/fuzz/corpus/$*

# Linters

lint: tools
	$(MAKE) -j 2 lint-c lint-python lint-scripts

lint-c: $(VENV)/has-tools build/plain/build.ninja
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 8 $(BIN)/clang-tidy --quiet -p build/plain

lint-python: $(VENV)/has-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict

lint-scripts: build/toolchain/.installed
	build/toolchain/bin/shellcheck .ci/run scripts/*.sh
	build/toolchain/bin/actionlint -shellcheck build/toolchain/bin/shellcheck .github/workflows/*.yml

format: $(VENV)/has-tools
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# Benchmarks

bench: $(VENV)/has-wheel build/peers/.installed examples
	build/peers/bin/pip install --quiet --force-reinstall dist/*_$(MACHINE).whl
	mkdir -p build/bench
	$(BENCH_PYTHON) bench/compare.py --device $(DEVICE) --dir build --out build/bench
	$(BENCH_PYTHON) bench/compare_cold.py --device $(DEVICE) --dir build --fuse build/plain/tests/double/fuse_double
	$(BENCH_PYTHON) bench/compare_checkpoints.py --device $(DEVICE) --dir build --out build/bench/checkpoints.json
	$(BENCH_PYTHON) bench/compare_loads.py --device $(DEVICE) --dir build --out build/bench/loads.json
	$(BENCH_PYTHON) bench/compare_codecs.py --device $(DEVICE) --dir build
	$(BENCH_PYTHON) bench/compare_packed.py --device $(DEVICE) --dir build --out build/bench/packed.json
	$(BENCH_PYTHON) bench/compare_frameworks.py --device $(DEVICE) --dir build --out build/bench/frameworks.json
	$(BENCH_PYTHON) bench/compare_analytics.py --device $(DEVICE) --dir build --out build/bench/analytics.json
	$(BENCH_PYTHON) bench/compare_csv.py --device $(DEVICE) --file build/bench/mixed.csv --out build/bench/csv.json
	rm build/bench/mixed.csv
	$(BENCH_PYTHON) bench/compare_columnar.py --device $(DEVICE) --dir build/bench/columnar --out build/bench/columnar.json
	rm -r build/bench/columnar
	$(BENCH_PYTHON) bench/compare_remote.py --device $(DEVICE) --dir build --out build/bench/remote.json
	$(BENCH_PYTHON) bench/compare_cloud.py --device $(DEVICE) --dir build --out build/bench/cloud.json
	$(BENCH_PYTHON) bench/compare_zarr.py --device $(DEVICE) --dir build --out build/bench/zarr.json
ifeq ($(DEVICE),cuda)
	$(BENCH_PYTHON) bench/compare_unchanged.py --dir build --out build/bench/unchanged.json
endif

bench-counters: plain
	build/plain/tests/bench_counters

clean:
	rm -rf build dist $(VENV)

# Setting up

tools: $(VENV)/has-tools build/plain/build.ninja \
     $(patsubst %,build/%/.installed,kvikio minio toolchain toolkit)

plain: build/plain/build.ninja
	cmake --build build/plain -j $(JOBS)

needs-venv needs-build needs-test needs-fuzz: needs-%:
	@PYTHON=$(PYTHON) sh scripts/install-system-packages.sh $*

$(VENV)/has-pip: | needs-venv
	$(PYTHON) -m venv $(VENV)
	touch $@

# The tests' doubles follow CUDA 13's headers. The rest is what pyproject.toml builds with.
$(VENV)/has-nvidia: pyproject.toml | $(VENV)/has-pip
	$(BIN)/pip install --quiet 'nvidia-cuda-runtime==13.*' 'nvidia-cuda-crt==13.0.*' \
	    'nvidia-cufile>=1.15,<2' 'nvidia-nvtx==13.*' 'nvidia-cuda-nvrtc-cu12==12.9.*' \
	    'nvidia-nvfatbin-cu12==12.9.*' 'apache-tvm-ffi>=0.1,<0.2'
	touch $@

$(VENV)/has-tools: requirements-dev.txt $(VENV)/has-nvidia
	$(BIN)/pip install --quiet -r $<
	touch $@

# Headrace in .venv is either this system's build of the checkout, or the portable wheel.
$(VENV)/has-checkout: $(SOURCES) | $(VENV)/has-pip needs-build
	rm -f $@ $(VENV)/has-wheel
	$(BIN)/pip uninstall --quiet --quiet --yes headrace
	$(BIN)/pip install --quiet '$(PACKAGE)'
ifeq ($(PACKAGE),.)
	touch $@
else
.PHONY: $(VENV)/has-checkout
endif

ifeq ($(wildcard dist/*manylinux*_$(MACHINE).whl),)
.PHONY: $(VENV)/has-wheel
endif
$(VENV)/has-wheel: $(SOURCES) build/toolchain/.installed
	$(MAKE) wheel
	rm -f $(VENV)/has-checkout
	$(BIN)/pip uninstall --quiet --quiet --yes headrace
	$(BIN)/pip install --quiet dist/*_$(MACHINE).whl
	touch $@

build/%/build.ninja: | $(VENV)/has-nvidia needs-test
	cmake --fresh -G Ninja -S . -B $(@D) -DHEADRACE_TESTS=ON \
	    -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" $(OPTIONS_$*)

build/toolchain/.installed: scripts/install_toolchain.py | $(VENV)/has-pip
	$(BIN)/pip install --quiet 'py-rattler>=0.30,<1'
	$(BIN)/python $< $(@D)
	touch $@

build/minio/.installed: | build/toolchain/.installed
	$(BIN)/python scripts/install_toolchain.py $(@D) 'minio-server >=2025.01.20'
	touch $@

# Packages that must stay out of .venv.
build/kvikio/.installed: PACKAGES := --no-deps -r tests/requirements-kvikio.txt
build/kvikio/.installed: tests/requirements-kvikio.txt
build/vllm/.installed: PACKAGES := --no-deps -r tests/requirements-vllm.txt
build/vllm/.installed: tests/requirements-vllm.txt
build/toolkit/.installed: PACKAGES := 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*'
build/kvikio/.installed build/vllm/.installed build/toolkit/.installed: | $(VENV)/has-pip
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-warn-conflicts --target $(@D) $(PACKAGES)
	touch $@

build/peers/.installed: bench/requirements.txt | needs-venv
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@

build/demo.bin:
	mkdir -p $(@D)
	head -c 1G /dev/urandom > $@.part
	mv $@.part $@
