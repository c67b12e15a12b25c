# The base for overlays; see ../overlays/example.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nodewright-operator-system
resources:
  - namespace.yaml
  - ../crd
  - ../operator
