# `make help` lists the targets. docs/development.md explains them.

# The Cargo profile of `make images`, `demo`, `e2e`, `bench` and `soak`. `dev` builds sooner.
PROFILE ?= release
# The manifest that `make demo` rolls out.
FILE ?= config/samples/basic.yaml
# Where `make tools` installs etcd, kube-apiserver, kubectl and the rest. Set K8S_BIN to use a folder of your own.
TOOLS_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodewright
ifeq ($(K8S_BIN),)
override K8S_BIN := $(TOOLS_DIR)/tools/bin
INSTALL_TOOLS := k8s-tests/install-tools.sh "$$TOOLS_DIR"
endif
# `make images` builds REGISTRY/operator:TAG and REGISTRY/agent:TAG.
REGISTRY ?= localhost/nodewright
TAG ?= v$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
BUILDER ?= $(notdir $(firstword $(foreach program,buildah podman docker,$(shell command -v $(program))) docker))
export BUILDER FILE K8S_BIN TOOLS_DIR

BIN := $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

.PHONY: help build tools test demo bench soak lint generate static images push install e2e e2e-vm bench-kubelets

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the operator, the agent and the kubectl plugin into target/release
	cargo build --locked --release

tools: ## Install the Kubernetes programs that the tests run
	@$(INSTALL_TOOLS)

# A release program takes a while to link, so each target builds only what it runs.
programs = cargo build --locked --workspace --profile $(PROFILE) $(addprefix --bin ,nodewright-operator $(1))

test: tools ## Run the unit tests, and the scenarios on a real API server (ARGS="drains::" picks some)
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace --no-fail-fast $(ARGS)

demo: tools ## Roll out a manifest over simulated GPU nodes (FILE=my.yaml; KEEP=1 leaves the cluster up)
	$(call programs,kubectl-nodewright demo)
	@$(BIN)/demo $(if $(KEEP),--keep) $(ARGS) -- "$$FILE"

bench: tools ## Measure the operator from outside (ARGS="--help" lists the work and sizes)
	$(call programs,kubectl-nodewright nodewright-agent bench)
	@$(BIN)/bench $(ARGS)

bench-kubelets: static tools ## Measure rollouts on the lab's real kubelets (needs root)
	$(call programs,nodewright-agent lab bench)
	@$(BIN)/lab $(BIN)/bench kubelets $(ARGS)

soak: tools ## Run rebooting rollouts under faults for a long time (ARGS="--minutes 60 --seed 7")
	$(call programs,soak)
	@$(BIN)/soak $(ARGS)

# The flag reaches only the last crate, so the dependencies of an ordinary build are reused.
static:
	@test "$$(uname -s)" = Linux || { echo "The images hold Linux programs: build them on Linux." >&2; exit 1; }
	mkdir -p dist/images
	for name in nodewright-agent nodewright-operator; do \
	  cargo rustc --locked --profile $(PROFILE) --package $$name --bin $$name -- -C target-feature=+crt-static && \
	  strip -o dist/images/$$name $(BIN)/$$name && chmod 755 dist/images/$$name || exit; \
	done

images: static ## Build the operator's and the agent's images (REGISTRY=host/path TAG=v1 BUILDER=podman)
	$(BUILDER) build --file Containerfile --target operator --tag "$(REGISTRY)/operator:$(TAG)" dist/images
	$(BUILDER) build --file Containerfile --target agent --tag "$(REGISTRY)/agent:$(TAG)" dist/images

push: images ## Build the images and push them to REGISTRY
	$(BUILDER) push "$(REGISTRY)/operator:$(TAG)"
	$(BUILDER) push "$(REGISTRY)/agent:$(TAG)"

install: push ## Build, push, and install with Helm into kubectl's current cluster (ARGS="--values my.yaml")
	helm upgrade --install nodewright charts/nodewright --namespace nodewright --create-namespace --wait \
	  --set-string "controllerManager.manager.image.repository=$(REGISTRY)/operator" \
	  --set-string "controllerManager.manager.agent.repository=$(REGISTRY)/agent" \
	  --set-string "controllerManager.manager.image.tag=$(TAG),controllerManager.manager.agent.tag=$(TAG)" $(ARGS)

e2e_tests = cargo test --locked --workspace --profile $(PROFILE) --test e2e \
  --config "target.'cfg(all())'.runner=['$(abspath $(BIN))/lab']" -- --ignored --test-threads=1

e2e: static tools ## Install and test it on real kubelets: a lab (needs root), or E2E_CONTEXT=name E2E_REGISTRY=host/path
	$(call programs,kubectl-nodewright lab)
	$(e2e_tests) --skip machines:: $(if $(E2E_CONTEXT),--skip prometheus) $(ARGS)

e2e-vm: static tools ## Test real reboots and power cuts on a virtual machine (needs root; ARGS=kernel_argument picks one)
	k8s-tests/lab/build-disk.sh "$$TOOLS_DIR/machine.img"
	$(call programs,lab)
	E2E_DISK="$$TOOLS_DIR/machine.img" E2E_NODES=1 NODEWRIGHT_WAIT_SECONDS=$${NODEWRIGHT_WAIT_SECONDS:-400} \
	  $(e2e_tests) --nocapture $(or $(ARGS),machines::)

lint: ## Check formatting, clippy and shell scripts
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

generate: ## Write the CRDs and the API reference from the Rust types
	cargo run --locked -p nodewright-types --example generate
