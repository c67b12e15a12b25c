apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nodewright.manager" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodewright.componentLabels" (list . "rbac") | nindent 4 }}
  {{- with (.Values.controllerManager.serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- /* A binding's roleRef is immutable, so these pairs of names must stay as they are. */}}
{{- range list
  (dict "kind" "ClusterRole" "rules" "cluster_role.yaml" "role" "manager-role" "binding" "manager-rolebinding")
  (dict "kind" "Role" "rules" "role.yaml" "role" "manager-role" "binding" "manager-namespaced-rolebinding")
  (dict "kind" "Role" "rules" "leader_election_role.yaml" "role" "leader-election-role" "binding" "leader-election-rolebinding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ include "nodewright.objectName" (list $ .role) }}
  {{- if eq .kind "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
  labels: {{- include "nodewright.componentLabels" (list $ "rbac") | nindent 4 }}
rules: {{- include "nodewright.rules" (list $ .rules) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ include "nodewright.objectName" (list $ .binding) }}
  {{- if eq .kind "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
  labels: {{- include "nodewright.componentLabels" (list $ "rbac") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ include "nodewright.objectName" (list $ .role) }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nodewright.manager" $ }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
