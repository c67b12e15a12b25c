{{- /* Templates, so that an upgrade updates them. Kept, since deleting a CRD deletes every object of its kind. */}}
{{- range $file := list "nodewright.nvidia.com_nodewrights" "nodewright.nvidia.com_deploymentpolicies" "skyhook.nvidia.com_skyhooks" "skyhook.nvidia.com_deploymentpolicies" }}
{{- $crd := include "nodewright.config" (list $ (printf "crd/bases/%s.yaml" $file)) | fromYaml }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $crd.metadata.name }}
  labels: {{- include "nodewright.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec: {{- toYaml $crd.spec | nindent 2 }}
{{- end }}
