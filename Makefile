# `make help` lists the targets. docs/development.md explains them.

# The Cargo profile of `make demo`, `make bench` and `make soak`. `dev` builds sooner.
PROFILE ?= release
# The manifest that `make demo` rolls out.
FILE ?= config/samples/basic.yaml
# Where `make tools` installs etcd, kube-apiserver, kubectl and the rest. Set K8S_BIN to use a folder of your own.
TOOLS_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodewright
ifeq ($(K8S_BIN),)
override K8S_BIN := $(TOOLS_DIR)/tools/bin
INSTALL_TOOLS := k8s-tests/install-tools.sh "$$TOOLS_DIR"
endif
export FILE K8S_BIN TOOLS_DIR

BIN := $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

.PHONY: help build tools binaries test demo bench soak lint generate

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the operator, the agent and the kubectl plugin into target/release
	cargo build --locked --release

tools: ## Install the Kubernetes programs that the tests run
	@$(INSTALL_TOOLS)

binaries: tools
	cargo build --locked --workspace --profile $(PROFILE)

test: tools ## Run the unit tests, and the scenarios on a real API server (ARGS="drain::" picks some)
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace --no-fail-fast $(ARGS)

demo: binaries ## Roll out a manifest over simulated GPU nodes (FILE=my.yaml; KEEP=1 leaves the cluster up)
	@$(BIN)/demo $(if $(KEEP),--keep) $(ARGS) -- "$$FILE"

bench: binaries ## Measure the operator from outside (ARGS="--help" lists the work and sizes)
	@$(BIN)/bench $(ARGS)

soak: binaries ## Run rebooting rollouts under faults for a long time (ARGS="--minutes 60 --seed 7")
	@$(BIN)/soak $(ARGS)

lint: ## Check formatting, clippy and shell scripts
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

generate: ## Write the CRDs and the API reference from the Rust types
	cargo run --locked -p nodewright-types --example generate
