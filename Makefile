# A thin front for CMake.
#
#   make                 build/tokstep and the libraries
#   make demo            the likeliest next tokens from real GPT-2 logits
#   make test            build and run the tests
#   make install         into PREFIX (default /usr/local), under DESTDIR if that is set
#   make lint, format    check, or rewrite, the code's style
#   make clean
#
# CUDA=OFF or CUDA=ON overrides the search for nvcc, and CMAKE_FLAGS passes anything else to CMake.
# The build directory remembers both.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE ?= cmake
CTEST ?= ctest

# A CUDA in the environment is more likely to be a path.
options := $(if $(findstring command,$(origin CUDA)),-DTOKSTEP_CUDA=$(CUDA)) $(CMAKE_FLAGS)
compile := MAKEFLAGS=--no-print-directory $(CMAKE) --build "$(BUILD)" --parallel $(JOBS)

# $(call require,PROGRAM,DESCRIPTION,DEBIAN PACKAGE,FEDORA PACKAGE)
require = command -v $(1) >/dev/null 2>&1 || { \
	echo "tokstep needs $(2), but \"$(1)\" was not found. To install it:"; \
	echo "  Debian, Ubuntu: sudo apt-get install $(3)"; \
	echo "  Fedora:         sudo dnf install $(4)"; exit 1; } >&2

.PHONY: all configure demo test install lint format clean
.NOTPARALLEL:

all: configure
	@$(compile) --target tokstep tokstep_cli

configure:
	@$(call require,$(firstword $(CC)),a C compiler,build-essential,gcc)
	@$(call require,$(CMAKE),CMake 3.22 or newer,cmake,cmake)
	@if [ -n "$(strip $(options))" ] || [ ! -f "$(BUILD)/cmake_install.cmake" ]; then \
		$(CMAKE) -S . -B "$(BUILD)" $(options); fi

demo: all
	@examples/data/demo "$(BUILD)/tokstep"

test: configure
	@$(compile)
	@MAKEFLAGS= $(CTEST) --test-dir "$(BUILD)" --output-on-failure --parallel $(JOBS) $(CTEST_FLAGS)

install: all
	@DESTDIR="$(DESTDIR)" $(CMAKE) --install "$(BUILD)" --prefix "$(PREFIX)"

lint:
	@.ci/lint "$(BUILD)/lint"

format:
	@.ci/lint --format

clean:
	rm -rf "$(BUILD)"
