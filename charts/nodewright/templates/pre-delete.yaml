{{- define "nodewright.webhookConfigurations" -}}
- {{ include "nodewright.objectName" (list . "mutating-webhook") }}
- {{ include "nodewright.objectName" (list . "validating-webhook") }}
- skyhook-operator-mutating-webhook
- skyhook-operator-validating-webhook
{{- end }}

{{- define "nodewright.preDeleteRules" -}}
- apiGroups: [apps]
  resources: [deployments, deployments/scale]
  resourceNames: [{{ include "nodewright.manager" . }}]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ quote .Values.webhook.secretName }}]
  verbs: [delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [3c22c1ae.nvidia.com]
  verbs: [delete]
{{- end }}

{{- define "nodewright.preDeleteClusterRules" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: {{- include "nodewright.webhookConfigurations" . | nindent 4 }}
  verbs: [get, delete]
- apiGroups: [nodewright.nvidia.com, skyhook.nvidia.com]
  resources: [nodewrights, skyhooks, deploymentpolicies]
  verbs: [list, patch{{ if .Values.cleanup.enabled }}, delete{{ end }}]
{{- end }}

{{- $args := list (print "--secret=" .Values.webhook.secretName) }}
{{- range include "nodewright.webhookConfigurations" . | fromYamlArray | uniq }}
  {{- $args = append $args (print "--webhook-configuration=" .) }}
{{- end }}
{{- if .Values.cleanup.enabled }}
  {{- $args = append $args "--delete-resources" }}
{{- end }}
{{- include "nodewright.hook" (dict
  "root" .
  "hook" "pre-delete"
  "suffix" "cleanup"
  "timeout" .Values.cleanup.jobTimeoutSeconds
  "args" $args
  "rules" (include "nodewright.preDeleteRules" .)
  "clusterRules" (include "nodewright.preDeleteClusterRules" .)) }}
