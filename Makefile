# Each target first installs the system packages that it lacks. docs/contributing.md has more.

.PHONY: demo build test check callers bench package cross-tools kernels arm fuzz loop-guest clean
.NOTPARALLEL:

export CARGO_TARGET_DIR ?= $(CURDIR)/target
RELEASE := $(CARGO_TARGET_DIR)/release/dwell
PYTHON_TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dwell-tests/python/bin
SHELL_SCRIPTS = $(shell grep -rlE '^.!/.*(bash|sh)$$' .ci bench fuzz/make-seeds packaging scripts crates/dwell-testkit)

# Profile a bundled program, show the report and leave flamegraph.svg.
demo: build
	scripts/demo "$(RELEASE)"

build:
	@scripts/install-packages build
	cargo build --locked --release -p dwell

test: check
	scripts/run-tests

check:
	@scripts/install-packages test
	cargo fmt --all --check
	shellcheck --external-sources $(SHELL_SCRIPTS)
	"$(PYTHON_TOOLS)/mypy" --strict --cache-dir "$(CARGO_TARGET_DIR)/mypy" bench scripts/*.py
	"$(PYTHON_TOOLS)/ruff" format --check --no-cache --line-length 100 bench scripts
	scripts/dependencies.py check
	cargo clippy --locked --workspace --all-targets -- -D warnings

# Runs the real cargo-flamegraph and inferno against dwell and against perf. Needs root.
CALLERS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dwell-tests/callers
callers:
	@scripts/install-packages test
	cargo install --debug --root "$(CALLERS)" flamegraph@0.6.15 --bin cargo-flamegraph
	cargo install --debug --root "$(CALLERS)" inferno@0.12.8 --bin inferno-collapse-perf
	cargo test --locked --workspace --test callers -- --ignored --nocapture

# ONLY="script ctf" picks benchmarks, RECORDINGS=DIR keeps the inputs elsewhere, and
# DWELL=FILE times that binary instead of a new one.
RECORDINGS ?= $(CARGO_TARGET_DIR)/bench
bench: $(if $(DWELL),,build)
	@scripts/install-packages bench
	scripts/as-root python3 -B -m bench --dwell "$(or $(DWELL),$(RELEASE))" \
	    --recordings "$(RECORDINGS)" $(ONLY)

# CROSS=no leaves out the other architecture.
package: build
	@scripts/install-packages package
	scripts/package "$(RELEASE)" "$(CARGO_TARGET_DIR)"

# Lets `make package` build for the other of x86-64 and aarch64 too.
cross-tools:
	@scripts/install-packages cross
	scripts/fetch-cross-tools

# Tests the tarballs' binaries under each of Debian's kernels. ONLY=sid-x86_64 picks some.
kernels: cross-tools package
	@scripts/install-packages kernels
	scripts/check-kernels $(ONLY)

# Runs the aarch64 binary in a guest, with hardware counters. RELEASE_OF_KERNEL picks Debian's
# kernel, and DWELL=FILE tests that binary instead of a new one.
RELEASE_OF_KERNEL ?= bookworm
arm: export DWELL_ARM_KERNEL = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dwell-tests/kernels/$(RELEASE_OF_KERNEL)-arm64
arm: export DWELL_ARM_BINARY = $(abspath $(or $(DWELL),$(CARGO_TARGET_DIR)/dwell-aarch64))
arm: cross-tools
	@scripts/install-packages test
	@scripts/install-packages kernels
	scripts/fetch-kernel $(RELEASE_OF_KERNEL) arm64 "$$DWELL_ARM_KERNEL"
	$(if $(DWELL),,scripts/build-static aarch64 "$$DWELL_ARM_BINARY")
	CI=true cargo test --locked --workspace --no-fail-fast --test arm --test library -- --ignored

# Needs nightly Rust and cargo-fuzz. ONLY picks targets.
SECONDS_EACH ?= 60
fuzz: build
	[ -d fuzz/corpus ] || fuzz/make-seeds "$(RELEASE)"
	scripts/fuzz $(SECONDS_EACH) $(ONLY)

# Repeats JOB in the guest with the watchdogs on. THREADS=multi gives each CPU a thread of QEMU.
GUEST_KERNEL := $(or $(DWELL_GUEST_KERNEL),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dwell-tests/vmlinuz)
loop-guest: $(if $(DWELL),,build)
	@scripts/install-packages test
	scripts/fetch-guest-kernel "$(GUEST_KERNEL)"
	scripts/loop-guest.py $(or $(JOB),reused) --dwell "$(or $(DWELL),$(RELEASE))" \
	    --kernel "$(GUEST_KERNEL)" --threads $(or $(THREADS),single) --rounds $(or $(ROUNDS),200)

clean:
	cargo clean
	rm -rf flamegraph.svg fuzz/target
