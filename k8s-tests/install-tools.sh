#!/usr/bin/env bash
# Installs the Kubernetes programs that the tests and the demo run, from conda-forge, into DIR/tools/bin.
#
#   install-tools.sh DIR
set -euo pipefail

PACKAGES=(
  etcd=3.4.16
  kubernetes-client=1.34.3
  kubernetes-helm=4.2.0
  kubernetes-server=1.34.3
  kustomize=5.8.1
  prometheus=2.34.0
)
MICROMAMBA_RELEASE=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0

dir=${1:?usage: install-tools.sh DIR}
stamp=$dir/tools/installed
if [[ -f $stamp && $(<"$stamp") == "${PACKAGES[*]}" ]]; then
  exit 0
fi

fetch_micromamba() {
  local platform
  case "$(uname -sm)" in
    "Linux x86_64") platform=linux-64 ;;
    "Linux aarch64") platform=linux-aarch64 ;;
    "Darwin x86_64") platform=osx-64 ;;
    "Darwin arm64") platform=osx-arm64 ;;
    *) echo "micromamba has no build for $(uname -sm): set K8S_BIN to a folder with the programs" >&2 && return 1 ;;
  esac
  curl --fail --location --silent --show-error --output "$1.part" "$MICROMAMBA_RELEASE/micromamba-$platform"
  chmod +x "$1.part"
  mv "$1.part" "$1"
}

echo "Installing ${PACKAGES[*]} into $dir/tools" >&2
mkdir -p "$dir"
if ! micromamba=$(command -v micromamba); then
  micromamba=$dir/micromamba
  [[ -x $micromamba ]] || fetch_micromamba "$micromamba"
fi
rm -rf "$dir/tools"
"$micromamba" create --quiet --yes --root-prefix "$dir/packages" --prefix "$dir/tools" \
  --override-channels --channel conda-forge "${PACKAGES[@]}"
echo "${PACKAGES[*]}" >"$stamp"
