#!/usr/bin/env bash
# Adds the chart, the install manifest, the krew manifest and checksums to the archives in a release's folder.
#
#   assemble.sh FOLDER REGISTRY TAG DOWNLOAD_URL ARCH...
set -euo pipefail

folder=$1 registry=$2 tag=$3 download_url=$4
shift 4
architectures=$(IFS=, && echo "$*")

# Inside the repository, since kustomize takes only a relative path to a base.
work=$(mktemp -d dist/work.XXXXXX)
trap 'rm -rf "$work"' EXIT

package_chart() {
  cp -R charts/nodewright "$work/chart"
  sed -i -E \
    -e "/^    image:/,/^    agent:/ s|repository: \"\"|repository: \"$registry/operator\"|" \
    -e "/^    agent:/,/^    env:/ s|repository: \"\"|repository: \"$registry/agent\"|" \
    -e "s|^( +architectures:).*|\1 [$architectures]|" \
    "$work/chart/values.yaml"
  # An image with no tag takes the appVersion, so `--set` of a digest or of NVIDIA's agent works as it does from Git.
  helm package "$work/chart" --app-version "$tag" --destination "$folder"
}

install_manifest() {
  cat >"$work/kustomization.yaml" <<YAML
resources: [../../config/default]
namespace: nodewright
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: nodewright-controller-manager, namespace: nodewright-operator-system}
      spec:
        template:
          spec:
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                    - matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [$architectures]}]
            containers:
              - name: manager
                image: "$registry/operator:$tag"
                env: [{name: AGENT_IMAGE, value: "$registry/agent:$tag"}]
YAML
  kustomize build "$work"
}

krew_manifest() {
  cat <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: nodewright
spec:
  version: v$(sed -n 's/^version: //p' charts/nodewright/Chart.yaml)
  shortDescription: Plan, follow and steer NodeWright rollouts
  platforms:
YAML
  local archive os arch
  for archive in "$folder"/kubectl-nodewright-*.tar.gz; do
    IFS=- read -r _ _ os arch <<<"$(basename "$archive" .tar.gz)"
    cat <<YAML
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: "$download_url/$(basename "$archive")"
      sha256: "$(sha256sum <"$archive" | cut -d ' ' -f 1)"
      bin: kubectl-nodewright
YAML
  done
}

package_chart
install_manifest >"$folder/install.yaml"
krew_manifest >"$folder/nodewright.yaml"
(cd "$folder" && sha256sum -- *) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$folder/"
