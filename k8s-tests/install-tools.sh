#!/usr/bin/env bash
# Installs the Kubernetes programs that the tests and the demo run, from conda-forge, into DIR/tools/bin.
#
#   install-tools.sh DIR
set -euo pipefail

PACKAGES=(
  actionlint=1.7.12
  etcd=3.4.16
  kubernetes-client=1.34.3
  kubernetes-helm=4.2.0
  kubernetes-server=1.34.3
  kustomize=5.8.1
  lua=5.5.0
  prometheus=2.34.0
)
MICROMAMBA_RELEASE=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0

dir=${1:?usage: install-tools.sh DIR}
stamp=$dir/tools/installed
if [[ -f $stamp && $(<"$stamp") == "${PACKAGES[*]}" ]]; then
  exit 0
fi

fetch_micromamba() {
  local platform sum
  case "$(uname -sm)" in
    "Linux x86_64") platform=linux-64 sum=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3 ;;
    "Linux aarch64") platform=linux-aarch64 sum=9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7 ;;
    "Darwin x86_64") platform=osx-64 sum=1e71054bb3ac9a076e21f7ec48acfef536f9b3f1408f371a942784bf5ef83d8a ;;
    "Darwin arm64") platform=osx-arm64 sum=ec2a072f028e1a7cf20f3e2e74d5a8127cf5a5f27636375b5359811565f4e5be ;;
    *) echo "micromamba has no build for $(uname -sm): set K8S_BIN to a folder with the programs" >&2 && return 1 ;;
  esac
  curl --fail --location --silent --show-error --output "$1.part" "$MICROMAMBA_RELEASE/micromamba-$platform"
  if [[ $(openssl dgst -sha256 -r "$1.part") != "$sum "* ]]; then
    rm "$1.part"
    echo "The download of micromamba-$platform does not have the SHA-256 checksum $sum" >&2
    return 1
  fi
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
