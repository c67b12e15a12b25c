{{- /* Users' own bindings name these, so they keep the Go operator's fixed names. */}}
{{- $read := list "get" "list" "watch" }}
{{- $edit := concat $read (list "create" "update" "patch" "delete") }}
{{- $rbac := .Values.rbac }}
{{- range list
  (dict "name" "skyhook-viewer-role" "enabled" $rbac.createSkyhookViewerRole "verbs" $read "legacy" true)
  (dict "name" "skyhook-editor-role" "enabled" $rbac.createSkyhookEditorRole "verbs" $edit "legacy" true)
  (dict "name" "nodewright-viewer-role" "enabled" $rbac.createNodeWrightViewerRole "verbs" $read)
  (dict "name" "nodewright-editor-role" "enabled" $rbac.createNodeWrightEditorRole "verbs" $edit) }}
{{- if .enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .name }}
  labels: {{- include "nodewright.componentLabels" (list $ "rbac") | nindent 4 }}
rules:
  - apiGroups: [nodewright.nvidia.com]
    resources: [nodewrights, deploymentpolicies]
    verbs: {{ toJson .verbs }}
  {{- if .legacy }}
  - apiGroups: [skyhook.nvidia.com]
    resources: [skyhooks, deploymentpolicies]
    verbs: {{ toJson .verbs }}
  {{- end }}
{{- end }}
{{- end }}
