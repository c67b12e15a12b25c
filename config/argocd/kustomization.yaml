# Adds the health checks to Argo CD's own ConfigMap. List this folder under `components` where you install Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    files:
      - resource.customizations.health.nodewright.nvidia.com_NodeWright=health.lua
      - resource.customizations.health.skyhook.nvidia.com_Skyhook=health.lua
