# Generated from crates/types by `make generate`. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bases/nodewright.nvidia.com_nodewrights.yaml
  - bases/nodewright.nvidia.com_deploymentpolicies.yaml
  - bases/skyhook.nvidia.com_skyhooks.yaml
  - bases/skyhook.nvidia.com_deploymentpolicies.yaml
