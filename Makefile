# `make help` lists the targets. docs/development.md explains them.

# The Cargo profile of `make images`, `dist`, `demo`, `e2e`, `bench` and `soak`. `dev` builds sooner.
PROFILE ?= release
# The manifest that `make demo` rolls out.
FILE ?= config/samples/busy-fleet.yaml
# Where `make tools` installs etcd, kube-apiserver, kubectl and the rest. Set K8S_BIN to use a folder of your own.
TOOLS_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodewright
ifeq ($(K8S_BIN),)
override K8S_BIN := $(TOOLS_DIR)/tools/bin
INSTALL_TOOLS := k8s-tests/install-tools.sh "$$TOOLS_DIR"
INSTALL_PROMTOOL := k8s-tests/install-promtool.sh "$$TOOLS_DIR"
endif
# `make images` builds REGISTRY/operator:TAG and REGISTRY/agent:TAG.
REGISTRY ?= localhost/nodewright
TAG ?= v$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
BUILDER ?= $(notdir $(firstword $(foreach program,buildah podman docker,$(shell command -v $(program))) docker))
OS := $(shell uname -s | tr A-Z a-z)
# The architectures of the images, under one manifest list. `make dist` builds both.
ARCHS = $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
# Where the files of `make dist` will be served, for the krew manifest.
DOWNLOAD_URL ?= https://downloads.invalid
export BUILDER FILE K8S_BIN TOOLS_DIR

BIN := $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
commas = $(shell echo $(1) | tr ' ' ,)

.PHONY: help build tools test demo bench soak lint generate e2e e2e-vm bench-kubelets
.PHONY: static images push install plugin-archives dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the operator, the agent and the kubectl plugin into target/release
	cargo build --locked --release

tools: ## Install the Kubernetes programs that the tests run
	@$(INSTALL_TOOLS)

# A release program takes a while to link, so each target builds only what it runs.
programs = cargo build --locked --workspace --profile $(PROFILE) $(addprefix --bin ,nodewright-operator $(1))

test: tools ## Run the unit tests, and the scenarios on a real API server (ARGS="drains::" picks some)
	-@$(INSTALL_PROMTOOL)
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace --no-fail-fast $(ARGS)

demo: tools ## Patch a simulated GPU fleet that is busy with jobs (FILE=my.yaml; KEEP=1 leaves the cluster up)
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

static:
	@test "$(OS)" = linux || { echo "The images hold Linux programs: build them on Linux." >&2; exit 1; }
	for arch in $(ARCHS); do for name in agent operator; do \
	  release/build.sh $(PROFILE) linux $$arch nodewright-$$name dist/images/$$arch || exit; \
	done; done

# Docker makes a manifest list by itself. Buildah and podman have commands for one, and add to the last build's.
is_docker = $(filter docker,$(notdir $(BUILDER)))
needs_list = $(if $(is_docker),,$(word 2,$(ARCHS)))
copy_image = $(BUILDER) $(if $(needs_list),manifest push --all,push)
# These take `operator` or `agent`.
image = "$(REGISTRY)/$(1):$(TAG)"
drop_image = { $(BUILDER) manifest rm $(image) || $(BUILDER) rmi $(image); } >/dev/null 2>&1;
build_image = $(if $(needs_list),$(drop_image)) $(BUILDER) build $(if $(needs_list),--manifest,--tag) $(image) \
  --file Containerfile --target $(1) --platform $(call commas,$(addprefix linux/,$(ARCHS))) dist/images
push_image = $(copy_image) $(image) $(if $(needs_list),docker://$(image))
archive = dist/release/$(1)-image.tar
save_image = $(if $(is_docker),$(BUILDER) save --output $(archive) $(image),$(copy_image) $(image) oci-archive:$(archive))

images: static ## Build the operator's and the agent's images (REGISTRY=host/path TAG=v1 ARCHS="amd64 arm64")
	$(call build_image,operator)
	$(call build_image,agent)

push: images ## Build the images and push them to REGISTRY
	$(call push_image,operator)
	$(call push_image,agent)

plugin-archives:
	for arch in $(ARCHS); do \
	  release/build.sh $(PROFILE) $(OS) $$arch kubectl-nodewright dist/plugins/$$arch && \
	  cp LICENSE dist/plugins/$$arch && \
	  tar -czf dist/plugins/kubectl-nodewright-$(OS)-$$arch.tar.gz -C dist/plugins/$$arch kubectl-nodewright LICENSE || exit; \
	done

dist: ARCHS = amd64 arm64
dist: tools images plugin-archives ## Build a release into dist/release (REGISTRY=host/path DOWNLOAD_URL=https://...)
	rm -rf dist/release
	mkdir dist/release
	mv dist/plugins/*.tar.gz dist/release
	$(call save_image,operator)
	$(call save_image,agent)
	PATH="$$K8S_BIN:$$PATH" release/assemble.sh dist/release "$(REGISTRY)" "$(TAG)" "$(DOWNLOAD_URL)" $(ARCHS)

install: push ## Build, push, and install with Helm into kubectl's current cluster (ARGS="--values my.yaml")
	helm upgrade --install nodewright charts/nodewright --namespace nodewright --create-namespace --wait \
	  --set-string "controllerManager.manager.image.repository=$(REGISTRY)/operator" \
	  --set-string "controllerManager.manager.agent.repository=$(REGISTRY)/agent" \
	  --set "controllerManager.manager.image.architectures={$(call commas,$(ARCHS))}" \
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

lint: tools ## Check formatting, clippy, scripts and workflows
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	PATH="$$K8S_BIN:$$PATH" actionlint
	luacheck --quiet --std lua51 --read-globals obj -- config/argocd/health.lua

generate: ## Write the CRDs, the API reference, and the chart's copies of config/
	cargo run --locked -p nodewright-types --example generate
