# A thin front for CMake.
#
#   make                 build/tokstep, build/decoder and the libraries
#   make demo            the likeliest next tokens from real GPT-2 logits
#   make chat            a small model answers PROMPT; MODEL names another, and ARGS adds options
#   make versions        MODEL in 16, 8, 4 and 2 bits: size, speed, KL, perplexity and an answer
#   make test            build and run the tests
#   make wheel           the Python package, in build/dist
#   make python          the same, importable with PYTHONPATH=build/python
#   make test-python     its tests; this and the last need what .ci/requirements.txt lists
#   make test-decoder    the decoder beside transformers, which needs the same
#   make install         into PREFIX (default /usr/local), under DESTDIR if that is set
#   make lint, format    check, or rewrite, the code's style
#   make clean
#
# CUDA=OFF or CUDA=ON overrides the search for nvcc, and VULKAN=OFF or VULKAN=ON that for glslang and
# Vulkan's headers. CMAKE_FLAGS passes anything else to CMake. The build directory remembers all three.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE ?= cmake
CTEST ?= ctest
PYTHON ?= python3
PYTEST_FLAGS ?= tests/python

unexport PROMPT MODEL # or make would expand them

# A CUDA or a VULKAN in the environment is more likely to be a path.
back_ends := $(foreach name,CUDA VULKAN,$(if $(findstring command,$(origin $(name))),TOKSTEP_$(name)=$($(name))))
options := $(addprefix -D,$(back_ends)) $(CMAKE_FLAGS)
compile := MAKEFLAGS=--no-print-directory $(CMAKE) --build "$(BUILD)" --parallel $(JOBS)

# $(call require,PROGRAM,DESCRIPTION,DEBIAN PACKAGE,FEDORA PACKAGE)
require = command -v $(1) >/dev/null 2>&1 || { \
	echo "tokstep needs $(2), but \"$(1)\" was not found. To install it:"; \
	echo "  Debian, Ubuntu: sudo apt-get install $(3)"; \
	echo "  Fedora:         sudo dnf install $(4)"; exit 1; } >&2

.PHONY: all configure demo chat versions test wheel python test-python test-decoder \
	install lint format clean
.NOTPARALLEL:

all: configure
	@$(compile) --target tokstep tokstep_cli decoder

configure:
	@$(call require,$(firstword $(CC)),a C compiler,build-essential,gcc)
	@$(call require,$(CMAKE),CMake 3.22 or newer,cmake,cmake)
	@if [ -n "$(strip $(options))" ] || [ ! -f "$(BUILD)/cmake_install.cmake" ]; then \
		$(CMAKE) -S . -B "$(BUILD)" $(options); fi

demo: all
	@examples/data/demo "$(BUILD)/tokstep"

# These two reach the script through the environment, so that any text survives make and the shell.
export FRONT_PROMPT = $(value PROMPT)
export FRONT_MODEL = $(value MODEL)

chat versions: all
	@TOKSTEP_BUILD="$(abspath $(BUILD))" PYTHON="$(PYTHON)" examples/decoder/front $@.py \
		$${FRONT_PROMPT:+"--prompt=$$FRONT_PROMPT"} $${FRONT_MODEL:+"--model=$$FRONT_MODEL"} $(ARGS)

test: configure
	@$(compile)
	@MAKEFLAGS= $(CTEST) --test-dir "$(BUILD)" --output-on-failure --parallel $(JOBS) $(CTEST_FLAGS)

wheel:
	@$(back_ends) $(PYTHON) -m pip wheel --no-deps --wheel-dir "$(BUILD)/dist" .

python: configure
	@$(CMAKE) -S . -B "$(BUILD)" -DTOKSTEP_PYTHON=ON \
		-DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')" >/dev/null
	@$(compile) --target tokstep tokstep_python

test-python: python
	@PYTHONPATH="$(abspath $(BUILD))/python" TOKSTEP_LIBRARY="$(abspath $(BUILD))/libtokstep.so" \
		$(PYTHON) -m pytest -q $(PYTEST_FLAGS)

test-decoder: all
	@TOKSTEP_BUILD="$(abspath $(BUILD))" $(PYTHON) -m pytest -q tests/decoder

install: all
	@DESTDIR="$(DESTDIR)" $(CMAKE) --install "$(BUILD)" --prefix "$(PREFIX)"

lint:
	@.ci/lint "$(BUILD)/lint"

format:
	@.ci/lint --format

clean:
	rm -rf "$(BUILD)"
